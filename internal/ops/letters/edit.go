package letters

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"reflect"
	"strings"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

// ErrGone means that a letter is no longer in the queue.
var ErrGone = errors.New("the letter is no longer there; someone else has replayed or deleted it")

// ErrStillParked means that an edited message was sent, and that removing its letter then failed.
var ErrStillParked = errors.New("the edited message was sent, but its letter may still be parked; if it is, delete it, and do not edit it again")

// An Edit is the changes to one message. What it does not name stays as it is.
type Edit struct {
	// Body replaces the body, unless it is nil. It is in the form that [Decoded] returns.
	Body []byte
	Type *string

	// A header that exists keeps its type, and a new one is a string.
	SetHeaders    map[string]string
	RemoveHeaders []string
}

// Empty reports whether e names no change.
func (e *Edit) Empty() bool {
	return e.Body == nil && e.Type == nil && len(e.SetHeaders)+len(e.RemoveHeaders) == 0
}

// Edit replays the first letter that c selects with the changes in e, and keeps its original in [OriginalsQueue].
func (q *Queue) Edit(ctx context.Context, c Change, e *Edit) error {
	c.Limit = 1
	var refused error // returned as it is, since it is about e and not about the queue
	apply := func(m *envelope.Message) error { refused = e.Apply(m); return refused }
	n, err := q.change(ctx, c, func(ctx context.Context, f dlx.Filter) (int, error) { return q.dead.ReplayEdited(ctx, f, apply) })
	switch {
	case refused != nil:
		return fmt.Errorf("%w; nothing was changed", refused)
	case n == 0 && err == nil:
		return ErrGone
	case n > 0 && err != nil:
		return fmt.Errorf("%w (%w)", ErrStillParked, err)
	}
	return err
}

// Apply changes m, or says why it cannot.
func (e *Edit) Apply(m *envelope.Message) error {
	if e.Type != nil {
		m.Type = *e.Type
	}
	for _, name := range e.RemoveHeaders {
		if _, ok := m.Headers[name]; !ok {
			return fmt.Errorf("the letter has no header %q to remove", name)
		}
		delete(m.Headers, name)
	}
	for name, text := range e.SetHeaders {
		value, err := headerLike(m.Headers[name], text)
		if err != nil {
			return fmt.Errorf("header %q %w", name, err)
		} else if m.Headers == nil {
			m.Headers = map[string]any{}
		}
		m.Headers[name] = value
	}
	if e.Body == nil {
		return nil
	}
	return setBody(m, e.Body)
}

// setBody drops the encoding and the charset that m declares, if they do not apply to a decoded body.
func setBody(m *envelope.Message, body []byte) error {
	mediaType, parameters, _ := mime.ParseMediaType(m.ContentType)
	_, err := m.DecodedBody()
	if m.Body = body; err != nil { // the operator has seen the bytes as they are
		return nil
	} else if mediaType == "application/json" || strings.HasSuffix(mediaType, "+json") {
		text := bytes.TrimPrefix(body, []byte("\uFEFF"))
		if bad := new(json.SyntaxError); errors.As(json.Unmarshal(text, new(json.RawMessage)), &bad) {
			line := 1 + bytes.Count(text[:max(0, bad.Offset-1)], []byte("\n"))
			return fmt.Errorf("the content type is %s, but the new body is not JSON: line %d: %w", mediaType, line, bad)
		}
	}
	declareDecoded(m, mediaType, parameters)
	return nil
}

// declareDecoded makes the content type and encoding of m fit a body that is decoded already.
func declareDecoded(m *envelope.Message, mediaType string, parameters map[string]string) {
	if again, err := m.DecodedBody(); err == nil && bytes.Equal(again, m.Body) {
		return
	}
	if m.ContentEncoding = ""; parameters["charset"] != "" {
		parameters["charset"] = "utf-8"
		m.ContentType = mime.FormatMediaType(mediaType, parameters)
	}
}

// headerLike returns text as a value of the same type as old.
func headerLike(old any, text string) (any, error) {
	switch old.(type) {
	case nil, string:
		return text, nil
	case []byte:
		return []byte(text), nil
	}
	if !CanSet(old) {
		return nil, errors.New("is not text, a number or a bool; it can be removed, and then set as text")
	}
	value := reflect.New(reflect.TypeOf(old))
	if strings.TrimSpace(text) == "null" || json.Unmarshal([]byte(text), value.Interface()) != nil {
		return nil, fmt.Errorf("has the type %T, and %q is not such a value; correct it, or remove the header and then set it as text", old, text)
	}
	return value.Elem().Interface(), nil
}

// CanSet reports whether an Edit can give a new value to a header that has this one.
func CanSet(old any) bool {
	switch old.(type) {
	case nil, string, []byte, bool, int8, uint8, int16, uint16, int32, uint32, int64, float32, float64:
		return true
	}
	return false
}
