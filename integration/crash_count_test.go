package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

// meeting returns a handler that acks only once n of them have run at the same time.
func meeting(n int32, seen *rig.Ledger) envelope.Handler {
	var running atomic.Int32
	met := make(chan struct{})
	meet := sync.OnceFunc(func() { close(met) })
	return func(ctx context.Context, e *envelope.Envelope) error {
		if running.Add(1) == n {
			meet()
		}
		defer running.Add(-1)
		select {
		case <-met:
			seen.Handled(e.ID)
			return e.Ack()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *bed) nothingRanAlone() {
	b.t.Helper()
	if b.logs.Count("run alone") > 0 {
		b.t.Errorf("a healthy message was taken for a crash suspect:\n%v", b.logs)
	}
}

func TestRequeueIsNoCrash(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers = 4
	b.fill(0)
	mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "long"}, amqp.Publishing{MessageId: "requeued", UserId: "guest"})
	var seen, runs rig.Ledger
	finish := make(chan struct{})
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		switch n := runs.Handled(e.ID); {
		case e.ID == "long":
			<-finish
		case e.ID == "requeued" && (n <= 6 || e.UserID != "guest"):
			return e.Requeue()
		}
		seen.Handled(e.ID)
		return e.Ack()
	})
	rig.Eventually(t, "it has been requeued 5 times", func() bool { return w.Status().Requeued >= 5 })
	seen.Sent("requeued")
	seen.Sent(mq.Fill(t, b.queue, 100)...)
	seen.Wait(t) // with the long job still in hand
	close(finish)
	b.must(w.stop(t))
	b.nothingRanAlone()
	b.left(0, 0)
}

func TestPausesAreNoCrash(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers, b.cfg.Prefetch = 8, prefetch.Fixed(200)
	b.fill(200)
	var seen rig.Ledger
	var cycled atomic.Bool
	turns, together := make(chan struct{}), meeting(8, &seen)
	w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
		if cycled.Load() {
			return together(ctx, e)
		}
		<-turns
		seen.Handled(e.ID)
		return e.Ack()
	})
	for cycle := range 6 {
		rig.Eventually(t, "it holds the rest", func() bool { s := w.Status(); return s.Active == 8 && s.Waiting == 200-8*cycle-8 })
		w.Pause()
		for range 8 {
			turns <- struct{}{}
		}
		b.holds(b.queue, 200-8*cycle-8)
		cycled.Store(cycle == 5)
		w.Resume()
	}
	rig.Eventually(t, "the rest have run side by side", func() bool { return seen.Distinct() == 200 })
	b.must(w.stop(t))
	b.nothingRanAlone()
	b.left(0, 0)
}

func TestDeploysThatCutAJobShortAreNoCrash(t *testing.T) {
	t.Parallel()
	for _, keyed := range []bool{false, true} {
		t.Run(fmt.Sprint("keyed ", keyed), func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			if b.cfg.Workers, b.cfg.Drain = 4, time.Millisecond; keyed {
				b.cfg.Key = func(e *envelope.Envelope) string { return e.ID }
			}
			var seen rig.Ledger
			seen.Sent(b.fill(3)...)
			for range 8 {
				var started journal[string]
				w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
					started.add(e.ID)
					<-ctx.Done()
					return ctx.Err()
				})
				started.wait(t, 3)
				if err := w.stop(t); !errors.As(err, new(*health.DrainError)) {
					t.Fatalf("the drain ended with %v", err)
				}
			}
			b.cfg.Drain = 0
			seen.Sent(mq.Fill(t, b.queue, 20)...)
			w := b.run(meeting(4, &seen))
			seen.Wait(t)
			b.must(w.stop(t))
			b.nothingRanAlone()
			b.left(0, 0)
			b.holds(b.queue+".suspects", 0)
		})
	}
}

func TestOnlyWhatWasInAHandlerIsASuspect(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key, b.cfg.Workers = func(*envelope.Envelope) string { return "k" }, 4
	ids := b.handedBack(10)
	b.crash(1)
	b.holds(b.queue+".suspects", 1)
	var order journal[string]
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if order.add(e.ID); len(order.all()) == 1 {
			return e.Postpone(0) // it still goes first
		}
		return e.Ack()
	})
	if got := order.wait(t, 11); !slices.Equal(got[1:], ids) || got[0] != ids[0] || b.logs.Count("run alone") != 1 {
		t.Errorf("they ran as %v, and the log is\n%v", got, b.logs)
	}
	b.must(w.stop(t))
	b.left(0, 0)
	b.holds(b.queue+".suspects", 0)
}

func TestASuspectDoesNotWaitForALongJob(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers = 4
	long, finish := b.fill(1)[0], make(chan struct{})
	var seen rig.Ledger
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if e.ID == long {
			<-finish
		}
		seen.Handled(e.ID)
		return e.Ack()
	})
	rig.Eventually(t, "the long job runs", func() bool { return w.Status().Active == 1 })
	seen.Sent(mq.Fill(t, b.queue+".suspects", 2)...) // as an older worker leaves them
	if s := b.waitsFor(w.Consumer, "suspect"); !strings.Contains(s.Reason, "run alone") {
		t.Errorf("the reason is %q", s.Reason)
	}
	seen.Sent(mq.Fill(t, b.queue, 20)...)
	seen.Wait(t)
	close(finish)
	b.must(w.stop(t))
	b.left(0, 0)
	b.holds(b.queue+".suspects", 0)
}

func TestALongSuspectLetsOthersRunAndIsNotBlamedForTheirCrashes(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	var seen rig.Ledger
	seen.Sent(b.suspects(1)...)
	b.crash(1) // alone, twice: once more would park it
	b.crash(1)
	seen.Sent(mq.Fill(t, b.queue, 1)...)
	// The other message waits only a second for the suspect's new record, and a busy broker can take longer.
	b.crashAfter(2, func(doomed *bed) {
		rig.Eventually(t, "the record has been replaced twice", func() bool { return doomed.proxy.Sent(proxy.Basic, proxy.BasicAck) >= 2 })
		b.must(doomed.conn.WithChannel(b.ctx, func(ch *amqp.Channel) error { return ch.Qos(1, 0, false) })) // a round trip behind the ack
	})
	w := b.run(acker(&seen))
	seen.Wait(t)
	b.must(w.stop(t))
	b.left(0, 0)
}

func TestDeletingTheEmptySuspectsQueueDisturbsNothing(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers = 2
	b.fill(2)
	var runs rig.Ledger
	finish := make(chan struct{})
	w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
		runs.Handled(e.ID)
		select {
		case <-finish:
			return e.Ack()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	rig.Eventually(t, "both run", func() bool { return runs.Distinct() == 2 })
	mq.Delete(t, b.queue+".suspects")
	b.holds(b.queue+".suspects", 0)
	b.await(w.Consumer, health.Subscribed)
	close(finish)
	rig.Eventually(t, "both are acked", func() bool { return w.Status().Acked == 2 })
	if s := w.Status(); s.HandedOut != 2 || s.LastErr != nil || s.Losses != 1 {
		t.Errorf("the status is: %+v", s)
	}
}
