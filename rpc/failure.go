package rpc

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
)

const (
	// errorHeader marks a reply as a failure, and holds the text. It does not start
	// with "ackq-", since those headers are hidden from an Envelope.
	errorHeader = "x-ackq-error"

	maxErrorText = 1024 // bytes
	noCause      = "no cause given"
)

// A RemoteError is the final failure of a request's handler.
type RemoteError struct {
	// Text is the handler's error: valid UTF-8 of up to 1,024 bytes.
	Text string
}

// Error returns the text, after a prefix that says where it comes from.
func (e *RemoteError) Error() string { return "rpc: the request failed: " + e.Text }

// remoteError returns the failure that a reply reports, or nil.
func remoteError(reply *envelope.Message) error {
	if reply.Headers[errorHeader] == nil {
		return nil
	}
	text, _ := reply.HeaderString(errorHeader)
	return &RemoteError{Text: limitText(text)}
}

// failureReply returns the reply that reports a failure with that text.
func failureReply(text string) envelope.Message {
	return envelope.Message{Headers: map[string]any{errorHeader: limitText(text)}}
}

// A panicError is the cause of a handler's panic. The caller is not told the value.
type panicError struct{ value any }

func (e *panicError) Error() string { return fmt.Sprint("panic: ", e.value) }

// urlPassword matches a URL up to the end of its password.
var urlPassword = regexp.MustCompile(`(://[^\s:/]*:)[^\s/]*@`)

// defaultErrorText is the default for ServerConfig.ErrorText.
func defaultErrorText(cause error) string {
	if _, ok := cause.(*panicError); ok { //nolint:errorlint // it is never wrapped
		return "the handler panicked"
	}
	text := fmt.Sprint(cause) // Sprint recovers if the Error method panics
	return urlPassword.ReplaceAllString(text, "${1}xxxxx@")
}

// limitText returns text as valid UTF-8 of 1 to maxErrorText bytes.
func limitText(text string) string {
	return cmp.Or(header.Truncate(text, maxErrorText), noCause)
}
