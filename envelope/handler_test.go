package envelope_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ackq/ackq/envelope"
)

func ExampleChainBatch() {
	logged := func(next envelope.BatchHandler) envelope.BatchHandler {
		return func(ctx context.Context, batch []*envelope.Envelope) error {
			err := next(ctx, slices.Clone(batch)) // next may change its slice
			for _, e := range batch {
				fmt.Println(e.ID, e.Verdict().Outcome)
			}
			return err
		}
	}
	handle := envelope.ChainBatch(func(_ context.Context, batch []*envelope.Envelope) error {
		return errors.Join(batch[0].Ack(), batch[1].Requeue())
	}, logged)

	_ = handle(context.Background(), []*envelope.Envelope{{Message: envelope.Message{ID: "a"}}, {Message: envelope.Message{ID: "b"}}})
	// Output:
	// a acked
	// b requeued
}

func TestChainBatchPutsTheFirstOutermost(t *testing.T) {
	var calls string
	named := func(name string) envelope.BatchMiddleware {
		return func(next envelope.BatchHandler) envelope.BatchHandler {
			return func(ctx context.Context, batch []*envelope.Envelope) error {
				calls += name + "("
				defer func() { calls += ")" }()
				return next(ctx, batch)
			}
		}
	}
	failure := errors.New("failure")
	h := func(context.Context, []*envelope.Envelope) error { calls += "h"; return failure }
	for want, middleware := range map[string][]envelope.BatchMiddleware{"h": nil, "a(b(h))": {named("a"), named("b")}} {
		calls = ""
		if err := envelope.ChainBatch(h, middleware...)(t.Context(), nil); !errors.Is(err, failure) || calls != want {
			t.Errorf("got %s, %v; want %s", calls, err, want)
		}
	}
}
