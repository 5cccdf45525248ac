package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

func TestGracefulRestartsRepeatNothing(t *testing.T) {
	for _, variant := range []string{"defaults", "out of order", "single active", "undeclared"} {
		t.Run(variant, func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				const restarts, share = 25, 120
				b.cfg.QueueOptions.SingleActiveConsumer = variant == "single active"
				var seen rig.Ledger
				seen.Sent(b.fill(restarts * share * 2)...)
				b.cfg.NoDeclare = variant == "undeclared"
				if variant != "defaults" {
					// One handler waits for the others, so it must never be run alone.
					b.cfg.Workers, b.cfg.Prefetch, b.cfg.NoCrashProtection = 2, prefetch.Fixed(200), true
				}
				for range restarts {
					b.conn = b.dial(b.url)
					ctx, cancel := context.WithCancel(b.ctx)
					var handled atomic.Int32
					b.must(b.consumer().Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
						switch n := handled.Add(1); {
						case n == 1 && variant != "defaults":
							<-ctx.Done() // so that the others need a frame each
						case n >= share:
							cancel()
							time.Sleep(time.Millisecond) // the backlog must outlast the restarts
						}
						seen.Handled(e.ID)
						return e.Ack()
					}))
					cancel()
					b.must(b.conn.Close())
				}
				b.conn = b.dial(b.url)
				w := b.run(acker(&seen))
				seen.Wait(t)
				b.must(w.stop(t))
				if len(seen.Duplicates()) > 0 {
					t.Error(seen.String())
				}
				b.left(0, 0)
			})
		})
	}
}

func TestDrainFinishesWhatHasStarted(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Workers, b.cfg.Prefetch = 5, prefetch.Fixed(50)
		b.fill(100)
		var started journal[string]
		var turn atomic.Int32
		release := make(chan struct{})
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			started.add(e.ID)
			<-release
			if ctx.Err() != nil {
				t.Error("a handler's context ended during the drain")
			}
			switch turn.Add(1) {
			case 1:
				return e.DeadLetter(errBoom)
			case 2:
				return e.RetryAfter(time.Hour, errBoom)
			}
			return e.Ack()
		})
		started.wait(t, 5)
		w.cancel()
		b.await(w.Consumer, health.Draining)
		close(release)
		b.must(w.stop(t))
		if n := len(started.all()); n != 5 || w.Status().State != health.Closed {
			t.Errorf("%d were started, and it is %v", n, w.Status().State)
		}
		b.left(95, 1)
		b.retrying(1)
	})
}

func TestShutdownSpendsNoAttempt(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry.MaxAttempts, b.cfg.Drain, b.cfg.Workers = 1, 500*time.Millisecond, 3
		ids := b.fill(3)
		var started journal[string]
		signal, stop := context.WithCancel(b.ctx)
		defer stop()
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			started.add(e.ID)
			if e.ID == ids[0] { // as if its database were closed on the same signal
				<-signal.Done()
				return errBoom
			}
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), consumer.ErrClosed) {
				t.Errorf("the context ended with %v", context.Cause(ctx))
			}
			if e.ID == ids[1] {
				return e.DeadLetter(errBoom)
			}
			return ctx.Err()
		})
		started.wait(t, 3)
		w.cancel()
		b.await(w.Consumer, health.Draining)
		stop()
		var cut *health.DrainError
		if err := w.stop(t); !errors.As(err, &cut) || *cut != (health.DrainError{Unfinished: 2}) {
			t.Fatalf("Run returned %v", err)
		}

		// The same error with no shutdown is a failure like any other.
		w = b.run(func(_ context.Context, e *envelope.Envelope) error {
			if e.Attempt != 1 {
				t.Errorf("came back as attempt %d", e.Attempt)
			}
			return context.Canceled
		})
		for _, d := range mq.Take(t, b.dlq, 3) {
			if d.Headers["ackq-error"] != "context canceled" {
				t.Errorf("parked with %v", d.Headers)
			}
		}
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

func TestCloseReturnsThoughTheBrokerIsSilent(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(2)
		c := b.consumer()
		first, second := b.next(c), b.next(c)
		b.proxy.StallNew(proxy.Both)
		b.proxy.Stall(proxy.Both)
		b.must(errors.Join(first.Ack(), second.Retry(errBoom)))

		ctx, cancel := context.WithTimeout(b.ctx, 100*time.Millisecond)
		defer cancel()
		if err := c.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Close returned %v", err)
		}
		b.await(c, health.Closed)
		b.must(b.conn.Close())
		b.proxy.Cut()
		b.left(2, 0)
	})
}

func TestPrefetchedMessagesSurviveManyCrashes(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(10)
	for range 25 { // the broker's own limit would be 20
		b.conn = b.dial(b.url)
		c := b.consumer()
		b.next(c)
		rig.Eventually(t, "the window is in", func() bool { return c.Status().Waiting == 9 })
		b.must(b.conn.Close())
	}
	b.left(10, 0)
}

func TestStandbyTakesOverInOrder(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.QueueOptions.SingleActiveConsumer, b.cfg.Prefetch = true, prefetch.Fixed(256)
		ids := b.fill(600)
		active := b.consumer()
		var held []*envelope.Envelope
		for range 100 {
			held = append(held, b.next(active))
		}
		var order journal[string]
		b.conn = b.dial(b.url)
		standby := b.run(func(_ context.Context, e *envelope.Envelope) error {
			order.add(e.ID)
			return e.Ack()
		})
		b.await(standby.Consumer, health.Subscribed)
		for _, e := range slices.Backward(held) {
			b.must(e.Ack())
		}
		b.must(active.Close(b.ctx))
		if got := order.wait(t, 500); !slices.Equal(got, ids[100:]) {
			t.Fatalf("the standby began with %v, not %v", got[:3], ids[100:103])
		}
	})
}

func TestAutoModeLeavesTheBacklogOnTheBroker(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const n = 30_000
		b.cfg.Acking = acking.Auto
		var seen rig.Ledger
		seen.Sent(b.fill(n)...)
		release := make(chan struct{})
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			<-release
			seen.Handled(e.ID)
			return nil
		})
		rig.Eventually(t, "it has paused, with all accounted for", func() bool {
			s := w.Status()
			return s.Waiting > 0 && mq.Consumers(t, b.queue) == 0 && s.Active+s.Waiting+mq.Ready(t, b.queue) == n
		})
		if held := w.Status().Waiting; held > autoMostHeld {
			t.Errorf("it holds %d of %d", held, n)
		}
		t.Log("held", w.Status().Waiting)
		b.proxy.Cut() // what has arrived is kept
		close(release)
		seen.Wait(t)
		b.must(w.stop(t))
		if len(seen.Duplicates()) > 0 {
			t.Error(seen.String())
		}
	})
}

func TestAutoModeWorksOffItsBufferOrReportsIt(t *testing.T) {
	for _, inTime := range []bool{true, false} {
		t.Run(fmt.Sprint("in time ", inTime), func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				b.cfg.Acking = acking.Auto
				if !inTime {
					b.cfg.Drain = 100 * time.Millisecond
				}
				var seen rig.Ledger
				seen.Sent(b.fill(100)...)
				release := make(chan struct{})
				w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
					select {
					case <-release:
						seen.Handled(e.ID)
					case <-ctx.Done():
					}
					return nil
				})
				rig.Eventually(t, "all have arrived", func() bool { return w.Status().Waiting == 99 })
				w.cancel()
				if inTime {
					b.await(w.Consumer, health.Draining)
					close(release)
				}
				var cut *health.DrainError
				switch err := w.stop(t); {
				case inTime && (err != nil || len(seen.Lost()) > 0):
					t.Errorf("Run returned %v; %v", err, &seen)
				case !inTime && (!errors.As(err, &cut) || *cut != health.DrainError{Unfinished: 1, Dropped: 99}):
					t.Errorf("Run returned %v", err)
				}
			})
		})
	}
}

func TestAutoModeNeverPausesAnAutoDeleteQueue(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.cfg.Acking, b.cfg.QueueOptions.AutoDelete = acking.Auto, true
	var seen rig.Ledger
	release := make(chan struct{})
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		<-release
		seen.Handled(e.ID)
		return nil
	})
	b.await(w.Consumer, health.Subscribed)
	seen.Sent(mq.Fill(t, b.queue, 3000)...)
	rig.Eventually(t, "it has reached its mark", func() bool { return w.Status().Waiting >= 999 })
	if ready := mq.Ready(t, b.queue); ready < 3000-autoMostHeld-1 {
		t.Errorf("only %d of 3000 are left in the queue", ready)
	}
	close(release)
	seen.Wait(t)
	if n := b.proxy.Sent(proxy.Basic, proxy.BasicCancel); n > 0 {
		t.Errorf("it cancelled %d times", n)
	}
}

func TestNothingStartsOnceRunsContextHasEnded(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry.MaxAttempts, b.cfg.Prefetch = 1, prefetch.Fixed(60)
		b.fill(60)
		c := b.consumer()
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		runs := 0
		b.must(c.Run(ctx, func(context.Context, *envelope.Envelope) error {
			for runs++; runs == 1 && c.Status().Waiting < 59; {
				time.Sleep(time.Millisecond)
			}
			cancel()
			return ctx.Err()
		}))
		if runs != 1 {
			t.Errorf("%d handlers ran", runs)
		}
		b.left(60, 0)
	})
}

func TestARefusedVerdictIsNotTurnedIntoAnAck(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Drain = 10 * time.Millisecond
		b.fill(1)
		started := make(chan struct{})
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			if e.Postpone(10*365*24*time.Hour) == nil || e.Commit(b.ctx) == nil {
				t.Error("a delay of ten years, or the Commit after it, was accepted")
			}
			close(started)
			<-ctx.Done()
			for _, err := range []error{e.Retry(errBoom), e.Commit(b.ctx), e.Ack()} {
				if !errors.Is(err, envelope.ErrStale) {
					t.Errorf("after the drain, a verdict returned %v", err)
				}
			}
			return nil
		})
		rig.Receive(t, "the handler", started)
		if err := w.stop(t); !errors.As(err, new(*health.DrainError)) {
			t.Errorf("Run returned %v", err)
		}
		b.left(1, 0)
	})
}

func TestACutDuringTheDrainIsReported(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(1)
		started := make(chan struct{})
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			close(started)
			<-ctx.Done()
			return e.Ack()
		})
		rig.Receive(t, "the handler", started)
		w.cancel()
		b.await(w.Consumer, health.Draining)
		b.proxy.Cut()
		if err := w.stop(t); !strings.Contains(fmt.Sprint(err), "lost during the drain") {
			t.Errorf("Run returned %v", err)
		}
		b.left(1, 0)
	})
}
