package pgxstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/ackq/ackq/envelope"
)

// A Handler is an [envelope.Handler] with a transaction, which it must leave open.
//
// Its verdict is held until it returns. An Ack with no error commits, and only
// then acks. Anything else rolls back, and the message is settled as usual.
type Handler func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope) error

// JSON is [envelope.JSON] for a [Handler].
func JSON[T any](h func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope, body T) error) Handler {
	return Decode(envelope.UnmarshalJSON, h)
}

// Decode is [envelope.Decode] for a [Handler].
func Decode[T any](decode func([]byte, any) error, h func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope, body T) error) Handler {
	return func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope) error {
		return envelope.Decode(decode, func(ctx context.Context, e *envelope.Envelope, body T) error { return h(ctx, tx, e, body) })(ctx, e)
	}
}
