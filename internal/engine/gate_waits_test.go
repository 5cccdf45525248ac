package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/engine"
)

func TestWaitsCanBeEndedEarly(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		waits := new(engine.Waits)
		r := newToyRunner(t.Context(), waits)
		if err := r.Add(&wordSource{scheduler: r.Scheduler, words: []string{"a", "b"}}); err != nil {
			t.Fatal(err)
		}
		go func() {
			_ = r.Run(t.Context(), func(_ context.Context, e *envelope.Envelope) error {
				if e.Attempt < 3 {
					return e.RetryAfter(time.Duration(e.Attempt)*time.Hour, nil)
				}
				return e.Ack()
			})
		}()
		want := func(handedOut int64) {
			t.Helper()
			if synctest.Wait(); r.Status().HandedOut != handedOut {
				t.Fatalf("the status is %+v", r.Status())
			}
		}
		end := func(n int) {
			t.Helper()
			if got := waits.EndAll(r.Scheduler); got != n {
				t.Fatalf("%d waits were ended, want %d", got, n)
			}
		}
		want(2)
		end(2)
		want(4)
		time.Sleep(90 * time.Minute) // past the end of the first waits
		want(4)
		r.SetOperatorPause("paused")
		end(2)
		want(4)
		r.SetOperatorPause("")
		want(6)
		end(0)
		_ = r.Close(t.Context())
	})
}
