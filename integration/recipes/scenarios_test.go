package recipes_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

var errRefused = errors.New("refused by the test")

// A recipe is the Shop of either package.
type recipe struct {
	*bed
	handler    envelope.Handler
	placeOrder func(ctx context.Context, id string, cents int64) error
	sendsTo    *string // the Shop's OrderQueue

	// billThen returns a handler that calls Bill, and then f in the same transaction.
	billThen func(f func() error) envelope.Handler
}

// runScenarios tests what both recipes promise.
func runScenarios(t *testing.T, open func(*testing.T) recipe) {
	t.Run("duplicates have one effect", func(t *testing.T) {
		r := open(t)
		waitForRuns := r.consume(r.handler)
		r.publish("a", "a", "a", "b", "b", "c", "a")
		waitForRuns(7)
		r.wantBilled("a", "b", "c")
		if n := mq.Ready(t, r.orderQueue+".dlq"); n > 0 {
			t.Errorf("%d dead letters, want none", n)
		}
	})

	t.Run("a failing handler has no effect", func(t *testing.T) {
		r := open(t)
		var repaired atomic.Bool
		waitForRuns := r.consume(r.billThen(func() error {
			if repaired.Load() {
				return nil
			}
			return errRefused
		}))
		r.publish("a")
		waitForRuns(1)
		r.wantBilled()
		r.deadLetter()

		repaired.Store(true)
		r.publish("a")
		waitForRuns(2)
		r.wantBilled("a")
	})

	t.Run("an own transaction writes and sends, or does neither", func(t *testing.T) {
		r := open(t)
		waitForRuns := r.consume(r.handler)

		*r.sendsTo = strings.Repeat("q", 256) // too long, so Enqueue fails after the write
		if err := r.placeOrder(t.Context(), "a", price); !errors.Is(err, publisher.ErrInvalid) {
			t.Fatalf("got %v, want ErrInvalid", err)
		}
		r.wantRows("orders", "id")

		*r.sendsTo = r.orderQueue
		must(t, r.placeOrder(t.Context(), "b", price))
		r.wantRows("orders", "id", "b")
		waitForRuns(1)
		r.wantBilled("b")
	})
}
