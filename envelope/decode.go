package envelope

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/exactjson"
)

// JSON is [Decode] with [UnmarshalJSON], and reads each body as JSON whatever
// its content type. So it reads compressed bodies, and other charsets than UTF-8.
func JSON[T any](h func(ctx context.Context, e *Envelope, body T) error) Handler {
	return func(ctx context.Context, e *Envelope) error {
		body, err := decodeBody[T](UnmarshalJSON, &e.Message, true)
		if err != nil {
			return deadLetterUndecodable(e, err)
		}
		return h(ctx, e, body)
	}
}

// Decode returns a Handler that decodes each body into a new T and passes it to
// h. A body that does not decode never will, so it is dead-lettered at once,
// intact, with the decoder's error.
//
// decode is given a *T, as by json.Unmarshal, and must not change the bytes. It
// first gets the body as it arrived, so it can unpack or convert that itself. If it
// fails, and the message declares an encoding or a charset, it gets
// [Message.DecodedBody]. JSON in a declared charset is always converted.
//
// A structured CloudEvent is dead-lettered too if T is a struct for the event's data,
// which would stay empty: use package cloudevent. A T for the whole event, such as a
// map or a struct with a specversion field, is decoded as usual.
func Decode[T any](decode func([]byte, any) error, h func(ctx context.Context, e *Envelope, body T) error) Handler {
	return func(ctx context.Context, e *Envelope) error {
		body, err := decodeBody[T](decode, &e.Message, false)
		if err != nil {
			return deadLetterUndecodable(e, err)
		}
		return h(ctx, e, body)
	}
}

// DecodeBatch is [Decode] for batches: bodies[i] is the body of batch[i]. Those
// that do not decode are left out, and h is not called if that is all of them.
func DecodeBatch[T any](decode func([]byte, any) error, h func(ctx context.Context, batch []*Envelope, bodies []T) error) BatchHandler {
	return func(ctx context.Context, batch []*Envelope) error {
		decoded, bodies := make([]*Envelope, 0, len(batch)), make([]T, 0, len(batch))
		var verdictErr error
		for _, e := range batch {
			if body, err := decodeBody[T](decode, &e.Message, false); err != nil {
				verdictErr = errors.Join(verdictErr, deadLetterUndecodable(e, err))
			} else {
				decoded, bodies = append(decoded, e), append(bodies, body)
			}
		}
		if len(decoded) > 0 {
			if err := h(ctx, decoded, bodies); err != nil {
				return err
			}
		}
		return verdictErr
	}
}

// decodeBody follows the rules of Decode. onlyJSON says that decode is UnmarshalJSON.
func decodeBody[T any](decode func([]byte, any) error, m *Message, onlyJSON bool) (body T, _ error) {
	text, err := decodeInto(&body, decode, m, onlyJSON)
	if mayBeEvent(m.ContentType, text) {
		err = checkEvent(m.ContentType, text, reflect.ValueOf(&body), err)
	}
	return body, err
}

// decodeInto also returns the bytes that it last gave to decode.
func decodeInto[T any](body *T, decode func([]byte, any) error, m *Message, onlyJSON bool) ([]byte, error) {
	f := formatOf(m)
	var rawErr error
	// A JSON decoder reads any bytes as UTF-8, so it might accept another charset and misread it.
	if f.charset == "" || !onlyJSON && !isJSON(m.ContentType) || isASCII(m.Body) {
		if rawErr = decode(m.Body, body); rawErr == nil || f.plain() {
			return m.Body, rawErr
		}
		*body = *new(T)
	}
	data, err := f.decode(m.Body)
	if err == nil {
		err = decode(data, body)
		if err != nil && f.charset != "" {
			err = fmt.Errorf("read in charset %q: %w", f.charset, err)
		}
	}
	if err != nil && rawErr != nil && !onlyJSON { // either may be the real cause
		err = fmt.Errorf("%w (as it arrived: %w)", err, rawErr)
	}
	return data, err
}

func isJSON(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.HasSuffix(strings.ToLower(strings.TrimSpace(media)), "json")
}

func isASCII(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf })
}

func deadLetterUndecodable(e *Envelope, cause error) error {
	return deadLetterOrReturn(e, fmt.Errorf("decode the body: %w", cause))
}

// deadLetterOrReturn dead-letters e. If it cannot, as in Auto mode, it returns the cause.
func deadLetterOrReturn(e *Envelope, cause error) error {
	if err := e.DeadLetter(cause); err != nil {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	return nil
}

// UnmarshalJSON is json.Unmarshal, with three differences:
//
//   - The text may start with a byte-order mark, as .NET and PowerShell write it, in UTF-8 or UTF-16.
//   - Invalid UTF-8, and an escape that is half of a surrogate pair, are errors, not U+FFFD.
//   - An integer that a float64 cannot hold, such as 9007199254740993, is not rounded. In an
//     any, at any depth, it becomes a json.Number. In a float64 it is an error.
//
// Every other number in an any is a float64, as is one with a fraction or an exponent.
func UnmarshalJSON(data []byte, v any) error {
	data, err := stripBOM(data)
	if err != nil {
		return err
	}
	if err := exactjson.CheckText(data); err != nil {
		if !utf8.Valid(data) {
			return fmt.Errorf("%w; have the sender use UTF-8, or declare its charset or content encoding", err)
		}
		return err
	}
	return exactjson.Unmarshal(data, v)
}
