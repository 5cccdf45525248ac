package outbox

import (
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
)

func TestTheTimeoutIsForTheDatabaseAndNotForTheReader(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		list := func(ctx context.Context) iter.Seq2[*int, error] {
			return func(yield func(*int, error) bool) {
				for _, delay := range []time.Duration{7, 7, 7, 11} {
					select {
					case <-ctx.Done():
						yield(nil, ctx.Err())
						return
					case <-time.After(delay * time.Second):
						yield(new(int), nil)
					}
				}
			}
		}
		n, last := 0, error(nil)
		for _, last = range eachInTime(t.Context(), 10*time.Second, list) {
			if last == nil {
				n++
				time.Sleep(time.Hour)
			}
		}
		if n != 3 || !errors.Is(last, context.DeadlineExceeded) {
			t.Errorf("got %d items and %v", n, last)
		}
	})
}
