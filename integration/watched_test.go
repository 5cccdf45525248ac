package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

func sameKey(*envelope.Envelope) string { return "k" }

// untilCut notes each message, and works on it until its context ends.
func untilCut(started *journal[string]) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		started.add(e.ID)
		<-ctx.Done()
		return ctx.Err()
	}
}

func TestAStandbySendsACutShortJobToTheActiveConsumer(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key, b.cfg.Workers, b.cfg.Drain = sameKey, 2, time.Millisecond
	b.handedBack(1)
	var first, next, third journal[string]
	old := b.run(untilCut(&first))
	first.wait(t, 1)
	active := b.run(untilCut(&next))
	b.await(active.Consumer, health.Subscribed)
	_ = old.stop(t)
	b.run(untilCut(&third))
	rig.Eventually(t, "it runs again", func() bool { return len(next.all())+len(third.all()) > 0 })
	if len(third.all()) > 0 {
		t.Error("the standby ran it, so the active consumer could run the next of its key beside it")
	}
}

func TestExitingAfterACloseThatRanOutOfTimeIsNoCrash(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.handedBack(1)
	var started journal[string]
	returned := make(chan struct{})
	defer close(returned)
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		started.add(e.ID)
		<-returned
		return nil
	})
	started.wait(t, 1)
	ended, cancel := context.WithCancel(b.ctx)
	cancel()
	if w.Close(ended) == nil {
		t.Error("the drain was clean")
	}
	rig.Eventually(t, "its copy is replaced", func() bool { return b.proxy.Sent(proxy.Basic, proxy.BasicAck) >= 2 })
	b.must(b.conn.Close())

	b.conn = b.dial(b.url)
	var seen rig.Ledger
	seen.Sent(started.all()...)
	b.run(acker(&seen))
	seen.Wait(t)
	b.nothingRanAlone()
}

func TestARequeueThatADrainCutsShortIsNoCrash(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Drain = 150 * time.Millisecond
	var seen rig.Ledger
	seen.Sent(b.handedBack(1)...)
	var started journal[string]
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		started.add(e.ID)
		<-e.Draining()
		return e.Requeue()
	})
	started.wait(t, 1)
	b.proxy.Stall(proxy.ToClient) // no confirm for the copy that says that it has stopped running
	w.cancel()
	rig.Eventually(t, "the drain has run out of time", func() bool { return w.Status().Active == 0 })
	b.proxy.Resume()
	_ = w.stop(t)

	b.cfg.Drain = 0
	w = b.run(acker(&seen))
	seen.Wait(t)
	b.holds(b.queue, 0)
	b.must(w.stop(t))
	b.nothingRanAlone()
}

func TestDeletingTheSuspectsQueueLosesNothingInHand(t *testing.T) {
	t.Parallel()
	for _, keyed := range []bool{false, true} {
		t.Run(fmt.Sprint("keyed ", keyed), func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			if keyed {
				b.cfg.Key = sameKey
			}
			var seen rig.Ledger
			seen.Sent(b.handedBack(1)...)
			var started journal[string]
			deleted := make(chan struct{})
			w := b.run(func(_ context.Context, e *envelope.Envelope) error {
				started.add(e.ID)
				if <-deleted; keyed {
					return e.Postpone(5 * time.Minute)
				}
				return e.Requeue()
			})
			started.wait(t, 1)
			mq.Delete(t, b.queue+".suspects") // it shows no ready message
			close(deleted)
			b.must(w.stop(t))
			b.run(acker(&seen))
			seen.Wait(t)
		})
	}
}

func TestACopyThatArrivesAfterAnAlarmDoesNotRunAgain(t *testing.T) {
	b := newBed(t, "quorum")
	b.cfg.Key, b.cfg.Workers = sameKey, 2
	ids := b.handedBack(3)
	lift := mq.Alarm(t)
	var order journal[string]
	var commits journal[error]
	w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
		order.add(e.ID)
		commits.add(e.Commit(ctx))
		return nil
	})
	commits.wait(t, 3) // or the cut could lose the acks, and the originals would run again
	b.must(errors.Join(commits.all()...))
	lift()
	b.holds(b.queue+".suspects", 1)
	b.proxy.Cut() // for it to look now
	b.holds(b.queue+".suspects", 0)
	mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "last"})
	rig.Eventually(t, "the last has run", func() bool { return slices.Contains(order.all(), "last") })
	if b.must(w.stop(t)); !slices.Equal(order.all(), append(ids, "last")) {
		t.Errorf("they ran as %v", order.all())
	}
}

func TestWatchedMessagesThatWaitDoNotFillTheWindow(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers, b.cfg.Prefetch, b.cfg.Key = 2, prefetch.Fixed(4), func(e *envelope.Envelope) string { return e.ID }
	b.handedBack(10)
	w := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(5 * time.Minute) })
	rig.Eventually(t, "all wait", func() bool { s := w.Status(); return s.Postponed == 10 && s.Active == 0 })
	if s := b.waitsFor(w.Consumer, "retry"); strings.Contains(s.Reason, "is full") {
		t.Errorf("the reason is %q", s.Reason)
	}
}

func TestReplicasShareWatchedMessages(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers, b.cfg.Prefetch = 4, prefetch.Fixed(8)
	var seen rig.Ledger
	seen.Sent(b.handedBack(200)...)
	var replicas []*worker
	for range 4 {
		replica := *b
		replica.conn = b.dial(b.url)
		replicas = append(replicas, replica.run(acker(&seen)))
	}
	seen.Wait(t)
	for _, w := range replicas {
		b.must(w.stop(t))
	}
	if b.left(0, 0); len(seen.Duplicates()) > 0 {
		t.Error(seen.String())
	}
	b.holds(b.queue+".suspects", 0)
	b.nothingRanAlone()
}

func TestASlowDeadlyMessageIsParkedAtItsTenthCrash(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.suspects(1)
	var runs rig.Ledger
	for _, crashes := range []int64{9, 10} {
		mq.Publish(t, "", b.queue+".suspects", amqp.Publishing{
			MessageId: fmt.Sprint(crashes), Headers: amqp.Table{"ackq-copy": fmt.Sprint("other/", crashes), "ackq-crashes": crashes},
		})
	}
	w := b.run(acker(&runs))
	parked := mq.Take(t, b.dlq, 1)[0]
	rig.Eventually(t, "the others have run", func() bool { return runs.Distinct() == 2 })
	b.must(w.stop(t))
	if cause := fmt.Sprint(parked.Headers["ackq-error"]); parked.MessageId != "10" || runs.Times("10") > 0 || !strings.Contains(cause, "ended 10 times") {
		t.Errorf("parked %q for %s; %v", parked.MessageId, cause, &runs)
	}
}
