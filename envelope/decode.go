package envelope

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf16"
)

// JSON is [Decode] with [UnmarshalJSON].
func JSON[T any](h func(ctx context.Context, e *Envelope, body T) error) Handler {
	return Decode(UnmarshalJSON, h)
}

// Decode returns a Handler that decodes each body into a new T and passes it to
// h. A body that does not decode never will, so it is dead-lettered at once,
// intact, with the decoder's error.
//
// decode is given a *T, as by [json.Unmarshal], and must not change the bytes.
func Decode[T any](decode func([]byte, any) error, h func(ctx context.Context, e *Envelope, body T) error) Handler {
	return func(ctx context.Context, e *Envelope) error {
		var body T
		if err := decode(e.Body, &body); err != nil {
			return reject(e, err)
		}
		return h(ctx, e, body)
	}
}

// DecodeBatch is [Decode] for batches: bodies[i] is the body of batch[i]. Those
// that do not decode are left out, and h is not called if that is all of them.
func DecodeBatch[T any](decode func([]byte, any) error, h func(ctx context.Context, batch []*Envelope, bodies []T) error) BatchHandler {
	return func(ctx context.Context, batch []*Envelope) error {
		good, bodies := make([]*Envelope, 0, len(batch)), make([]T, 0, len(batch))
		var lost error
		for _, e := range batch {
			var body T
			if err := decode(e.Body, &body); err != nil {
				lost = errors.Join(lost, reject(e, err))
			} else {
				good, bodies = append(good, e), append(bodies, body)
			}
		}
		if len(good) > 0 {
			if err := h(ctx, good, bodies); err != nil {
				return err
			}
		}
		return lost
	}
}

// reject dead-letters e. Where it cannot, as in Auto mode, the error keeps the cause.
func reject(e *Envelope, cause error) error {
	cause = fmt.Errorf("decode the body: %w", cause)
	if err := e.DeadLetter(cause); err != nil {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	return nil
}

// UnmarshalJSON is [json.Unmarshal] for text that may start with a byte-order mark,
// as .NET and PowerShell write it, in UTF-8 or UTF-16.
func UnmarshalJSON(data []byte, v any) error {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		order = binary.BigEndian
	}
	if order != nil {
		if len(data)%2 != 0 {
			return errors.New("it is marked as UTF-16, but has an odd number of bytes")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), v)
}
