package server

import "fmt"

// Reply codes.
const (
	noRoute            = 312
	accessRefused      = 403
	notFound           = 404
	resourceLocked     = 405
	preconditionFailed = 406
	frameError         = 501
	commandInvalid     = 503
	channelError       = 504
	unexpectedFrame    = 505
	notAllowed         = 530
	notImplemented     = 540
	internalError      = 541
)

var codeNames = map[uint16]string{
	accessRefused: "ACCESS_REFUSED", notFound: "NOT_FOUND", resourceLocked: "RESOURCE_LOCKED",
	preconditionFailed: "PRECONDITION_FAILED", frameError: "FRAME_ERROR", commandInvalid: "COMMAND_INVALID",
	channelError: "CHANNEL_ERROR", unexpectedFrame: "UNEXPECTED_FRAME", notAllowed: "NOT_ALLOWED", notImplemented: "NOT_IMPLEMENTED",
	internalError: "INTERNAL_ERROR",
}

// An amqpError closes the channel that caused it or, from code 500, the connection. Its text
// is the same as RabbitMQ's, because clients read it.
type amqpError struct {
	code uint16
	text string
}

func amqpErrorf(code uint16, format string, args ...any) *amqpError {
	return &amqpError{code, codeNames[code] + " - " + fmt.Sprintf(format, args...)}
}

// unsupported is the error for a RabbitMQ feature that this broker lacks.
func unsupported(what string) *amqpError {
	return amqpErrorf(notImplemented, "the embedded broker does not implement %s; test this on RabbitMQ", what)
}

// crashed is the error for input that crashes RabbitMQ's channel process.
func crashed() *amqpError { return &amqpError{internalError, "INTERNAL_ERROR"} }

func malformed(err error) *amqpError {
	if err == nil {
		return nil
	}
	return amqpErrorf(frameError, "%v", err)
}

// describe names a queue or an exchange as RabbitMQ's errors do.
func (s *Server) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, s.vhost)
}
