package ackqtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRunReportsWhatAConsumerWouldDo(t *testing.T) {
	type E = *envelope.Envelope
	for want, h := range map[string]func(context.Context, E) error{
		"acked 0s <nil> / <nil>":                      func(ctx context.Context, e E) error { return e.Commit(ctx) },
		"acked 0s <nil> / panic: late":                func(_ context.Context, e E) error { _ = e.Ack(); panic("late") },
		"postponed 1h0m0s <nil> / <nil>":              func(_ context.Context, e E) error { return e.Postpone(time.Hour) },
		"requeued 0s <nil> / <nil>":                   func(_ context.Context, e E) error { return e.Requeue() },
		"retried 1s card declined / card declined":    func(context.Context, E) error { return errDeclined },
		"retried 1s panic: oh / panic: oh":            func(context.Context, E) error { panic("oh") },
		"retried 1s the handler returned nil without": func(context.Context, E) error { return nil },
		"dead-lettered 0s card declined":              func(context.Context, E) error { return retry.Permanent(errDeclined) },
	} {
		r := ackqtest.Run(context.Background(), h, envelope.Message{})
		if got := fmt.Sprint(r.Outcome, " ", r.Delay, " ", r.Cause, " / ", r.Err); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDeliveryBuildsTheEnvelope(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	d := ackqtest.Delivery{
		Message: envelope.Message{ID: "id"}, Queue: "q", Exchange: "x", RoutingKey: "k", Redelivered: true,
		Attempt: 2, Retry: retry.Policy{MaxAttempts: 2},
	}
	r := d.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
		if got := fmt.Sprint(e.ID, e.Queue, e.Exchange, e.RoutingKey, e.Redelivered, e.Attempt); got != "idqxktrue 2" {
			t.Errorf("the Envelope has %s", got)
		}
		return ctx.Err()
	})
	if r.Outcome != envelope.DeadLettered || !errors.Is(r.Cause, context.Canceled) {
		t.Errorf("got %+v", r)
	}
}
