package field

import (
	"bytes"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// containerSize is a type byte and a 32-bit length.
const containerSize = 5

// DeliverySize returns the bytes of d's body and headers.
func DeliverySize(d *amqp.Delivery) int { return len(d.Body) + Size(d.Headers) }

// Size returns how many bytes an encoded or received value takes on the wire.
func Size(v any) int {
	switch x := v.(type) {
	case nil:
		return 1
	case bool, int8, uint8:
		return 2
	case int16, uint16:
		return 3
	case int32, uint32, float32:
		return 5
	case amqp.Decimal:
		return 6
	case string:
		return containerSize + len(x)
	case []byte:
		return containerSize + len(x)
	case []any:
		n := containerSize
		for _, item := range x {
			n += Size(item)
		}
		return n
	case amqp.Table:
		n := containerSize
		for k, item := range x {
			n += 1 + len(k) + Size(item)
		}
		return n
	}
	return 9 // int64, float64, time.Time
}

// FrameSize returns the size of the frame that carries p's properties and headers.
func FrameSize(p *amqp.Publishing) int {
	n := 8 + 14 // framing; class, weight, body size and flags
	for _, s := range [...]string{
		p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo,
		p.Expiration, p.MessageId, p.Type, p.UserId, p.AppId,
	} {
		if s != "" {
			n += 1 + len(s)
		}
	}
	if len(p.Headers) > 0 {
		n += Size(p.Headers) - 1 // no type byte
	}
	if p.DeliveryMode > 0 {
		n++
	}
	if p.Priority > 0 {
		n++
	}
	if !p.Timestamp.IsZero() {
		n += 8
	}
	return n
}

// Equal reports whether two encoded or received values are the same on the wire.
func Equal(a, b any) bool {
	switch x := a.(type) {
	case amqp.Table:
		y, ok := b.(amqp.Table)
		return ok && maps.EqualFunc(x, y, Equal)
	case []any:
		y, ok := b.([]any)
		return ok && slices.EqualFunc(x, y, Equal)
	case []byte:
		y, ok := b.([]byte)
		return ok && bytes.Equal(x, y)
	case time.Time:
		y, ok := b.(time.Time)
		return ok && x.Unix() == y.Unix()
	}
	return a == b
}
