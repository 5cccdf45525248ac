package ackqtest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/retry"
)

// A Result is what came of one handler run.
type Result struct {
	// Verdict is what a consumer would carry out. That includes the one it
	// gives for a handler that gave none, and what the retry policy makes of it.
	envelope.Verdict

	// Err is the error that the handler returned, or its panic.
	Err error
}

// Run runs h on the first attempt at m, as a consumer in Manual mode with the
// default retry policy would. It needs no broker.
func Run(ctx context.Context, h envelope.Handler, m envelope.Message) Result {
	return Delivery{Message: m}.Run(ctx, h)
}

// A Delivery describes the Envelope for a handler test that needs more than a
// Message. Its fields are those of [envelope.Envelope].
type Delivery struct {
	Message              envelope.Message
	Queue                string
	Exchange, RoutingKey string
	Redelivered          bool

	// Attempt is 1 by default.
	Attempt int

	// Retry is the consumer's policy, which decides delays and the last attempt.
	Retry retry.Policy
}

// Run runs h once, on the caller's goroutine and with ctx, on the Envelope
// that d describes. An ended ctx stands for a handler timeout, not a shutdown.
func (d Delivery) Run(ctx context.Context, h envelope.Handler) Result {
	// The consumer's own engine, so that its rules are the ones under test.
	cfg := engine.Config{Options: engine.Options{Retry: policy.Retry(d.Retry)}, Log: quiet.New(slog.New(slog.NewTextHandler(io.Discard, nil)))}
	var r Result
	r.Verdict = engine.RunOnce(cfg, &source{Delivery: d}, func(_ context.Context, e *envelope.Envelope) error {
		defer func() {
			if p := recover(); p != nil {
				r.Err = fmt.Errorf("panic: %v", p)
				panic(p)
			}
		}()
		r.Err = h(ctx, e)
		return r.Err
	})
	return r
}

// A source is a delivery with no broker behind it.
type source struct {
	Delivery
	engine.ManualDelivery
}

func (s *source) Open(e *envelope.Envelope) {
	e.Message, e.Queue, e.Exchange, e.RoutingKey = s.Message, s.Queue, s.Exchange, s.RoutingKey
	e.Attempt, e.Redelivered, e.OriginalUserID = cmp.Or(s.Attempt, 1), s.Redelivered, s.Message.UserID
}

func (*source) Settle(envelope.Verdict, int) bool { return false }

func (*source) Commit(context.Context) error { return nil }
