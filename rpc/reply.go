package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

var errNotWrapped = errors.New("rpc: Reply needs the context of a handler that Server.Wrap has wrapped; wrap the handler, and pass its context")

// requestKey finds the request in a handler's context. The Envelope would not do, since
// middleware such as a transaction hands on a copy.
type requestKey struct{}

// Reply answers the request e with m, and acks it. It is a verdict, so it does not block and it
// fails if e has one already. Only after Ack or Commit is the reply still sent. ctx is the handler's context, or one made from it.
//
// The reply is sent when the handler has returned, or at [envelope.Envelope.Commit], and the ack only
// after the broker has confirmed the reply. Inside a transaction it is sent only if that commits.
//
// Reply sets the CorrelationID of m to that of e, or else to the ID of e, and clears its ReplyTo.
// If e has no ReplyTo, Reply only acks. If m cannot be sent, the error is permanent and matches
// [publisher.ErrInvalid].
func Reply(ctx context.Context, e *envelope.Envelope, m envelope.Message) error {
	r, ok := ctx.Value(requestKey{}).(*request)
	if !ok {
		return errNotWrapped
	}
	outcome := e.Verdict().Outcome
	if outcome != envelope.Undecided && outcome != envelope.Acked {
		return envelope.ErrFinalized
	}
	// m may be the request itself, and is sent after this call has returned.
	m.ReplyTo, m.CorrelationID, m.Body, m.Headers = "", "", bytes.Clone(m.Body), maps.Clone(m.Headers)
	delete(m.Headers, deadlineHeader)
	delete(m.Headers, errorHeader)
	if _, err := r.server.sender.encode(&m); err != nil {
		return invalidReply(err)
	}
	if err := r.setReply(&m); err != nil || outcome == envelope.Acked && !r.auto {
		return err
	}
	return e.Ack()
}

// invalidReply is permanent, since the same work would make the same reply.
func invalidReply(err error) error {
	return retry.Permanent(fmt.Errorf("rpc: the reply cannot be sent: %w", err))
}

// JSON returns a handler that decodes each request as [envelope.JSON] does, passes it to f,
// and replies with the result as JSON. It must run inside [Server.Wrap]. If f gives e a verdict
// itself, such as Postpone, there is no reply.
func JSON[Request, Result any](f func(ctx context.Context, e *envelope.Envelope, request Request) (Result, error)) envelope.Handler {
	return envelope.JSON(func(ctx context.Context, e *envelope.Envelope, request Request) error {
		if ctx.Value(requestKey{}) == nil { // before f, so that no work is done in vain
			return errNotWrapped
		}
		result, err := f(ctx, e, request)
		if o := e.Verdict().Outcome; err != nil || o != envelope.Undecided && o != envelope.Acked {
			return err
		}
		m, err := publisher.JSON(result)
		if err != nil {
			return invalidReply(err)
		}
		return Reply(ctx, e, m)
	})
}

// CallJSON is [Client.Call] with request as JSON. It decodes the reply as [envelope.JSON] does.
func CallJSON[Result any](ctx context.Context, c *Client, key string, request any) (result Result, _ error) {
	m, err := publisher.JSON(request)
	if err != nil {
		return result, fmt.Errorf("rpc: %w", err)
	}
	if m, err = c.Call(ctx, key, m); err != nil {
		return result, err
	}
	e := &envelope.Envelope{Message: m}
	_ = envelope.JSON(func(_ context.Context, _ *envelope.Envelope, body Result) error {
		result = body
		return nil
	})(ctx, e)
	if err = e.Verdict().Cause; err != nil { // that is how envelope.JSON reports a body that does not decode
		return result, fmt.Errorf("rpc: read the reply from %q: %w", key, err)
	}
	return result, nil
}
