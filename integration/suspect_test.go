package integration_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

// handedBack fills the queue with messages that have been handed back 5 times.
func (b *bed) handedBack(n int) []string {
	ids := b.fill(n)
	for range 5 {
		ch := mq.Channel(b.t)
		deliveries, err := ch.Consume(b.queue, "", false, false, false, false, nil)
		b.must(err)
		for range n {
			rig.Receive(b.t, "a delivery", deliveries)
		}
		b.must(ch.Close())
		b.holds(b.queue, n)
	}
	return ids
}

// crash starts handlers on n messages, and loses their consumer for good, which is
// what the broker sees of a process that dies.
func (b *bed) crash(n int) {
	b.t.Helper()
	b.crashAfter(n, func(*bed) {})
}

// crashAfter is crash, with a last step while the handlers run.
func (b *bed) crashAfter(n int, last func(doomed *bed)) {
	b.t.Helper()
	doomed := *b
	doomed.proxy, doomed.url = mq.Proxy(b.t)
	doomed.conn, doomed.cfg.Workers, doomed.cfg.BatchSize = b.dial(doomed.url), n+1, 0
	var started journal[string]
	w := doomed.run(func(ctx context.Context, e *envelope.Envelope) error {
		started.add(e.ID)
		<-ctx.Done()
		return ctx.Err()
	})
	started.wait(b.t, n)
	last(&doomed)
	doomed.proxy.Refuse(true)
	doomed.proxy.Cut()
	rig.Eventually(b.t, "its handlers have ended", func() bool { return w.Status().Active == 0 })
	_ = w.stop(b.t)
	rig.Eventually(b.t, "the broker has seen it go", func() bool { return mq.Consumers(b.t, b.queue) == 0 })
}

// suspects makes n messages that were in handlers when their process died.
func (b *bed) suspects(n int) []string {
	ids := b.handedBack(n)
	b.crash(n)
	b.holds(b.queue+".suspects", n)
	return ids
}

func TestHealthySuspectsRunAloneAndGetEveryVerdict(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Workers, b.cfg.BatchSize, b.cfg.Retry = 4, 3, every(0, 2)
	ids := b.suspects(10)
	var seen rig.Ledger
	seen.Sent(ids[1:]...)
	seen.Sent(mq.Fill(t, b.queue, 50)...)
	var runs rig.Ledger
	var order journal[string]
	var running atomic.Int32
	c := b.consumer()
	aloneUntil := time.Now().Add(4 * time.Second) // on a slow broker, the last ones rightly run beside others
	go func() {
		_ = c.RunBatch(b.ctx, func(ctx context.Context, batch []*envelope.Envelope) error {
			defer running.Add(-int32(len(batch)))
			company := running.Add(int32(len(batch)))
			time.Sleep(time.Millisecond)
			for _, e := range batch {
				i := slices.Index(ids, e.ID)
				if runs.Handled(e.ID) > 1 {
					i = -1
				} else if i >= 0 {
					shared := (company > 1 || running.Load() > 1) && time.Now().Before(aloneUntil)
					if order.add(e.ID); shared || !e.Redelivered || e.Attempt != 1 || e.RoutingKey != b.queue {
						t.Errorf("a suspect ran with %d others, as %+v", company-1, e)
					}
				}
				verdicts := []func() error{
					func() error { return e.DeadLetter(errBoom) }, func() error { return e.Retry(errBoom) },
					func() error { return e.Postpone(0) }, e.Requeue,
				}
				if i >= 0 && i < len(verdicts) {
					_ = verdicts[i]()
				} else if e.Commit(ctx) == nil {
					seen.Handled(e.ID)
				}
			}
			return nil
		})
	}()
	seen.Wait(t)
	b.must(c.Close(b.ctx))
	if got := slices.Sorted(slices.Values(order.all())); !slices.Equal(got, slices.Sorted(slices.Values(ids))) || len(seen.Duplicates()) > 0 {
		t.Errorf("the suspects ran as %v; %v", got, &seen)
	}
	b.left(0, 1)
	b.holds(b.queue+".suspects", 0)
}

func TestCutsAndDeploysDoNotConvictASuspect(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Drain = 10 * time.Millisecond
	b.suspects(1)
	started := make(chan struct{})
	hang := func(ctx context.Context, _ *envelope.Envelope) error {
		started <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}
	for deploy := range 4 {
		w := b.run(hang)
		rig.Receive(t, "the suspect", started)
		for cuts := 0; deploy == 0 && cuts < 4; cuts++ {
			b.proxy.Cut()
			rig.Receive(t, "the suspect again", started)
		}
		_ = w.stop(t)
	}
	b.cfg.Drain = 0 // the last one has to finish
	var seen rig.Ledger
	w := b.run(acker(&seen))
	rig.Eventually(t, "it is handled", func() bool { return seen.Distinct() == 1 })
	b.must(w.stop(t))
	b.left(0, 0)
}

func TestWhereCrashProtectionIsOff(t *testing.T) {
	t.Parallel()
	for name, adjust := range map[string]func(*consumer.Config){
		"opted out":      func(cfg *consumer.Config) { cfg.NoCrashProtection = true },
		"delivery limit": func(cfg *consumer.Config) { cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 50} },
		"classic":        func(cfg *consumer.Config) { cfg.QueueOptions.Type = "classic" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			adjust(&b.cfg)
			var seen rig.Ledger
			seen.Sent(b.handedBack(3)...)
			b.run(acker(&seen))
			if seen.Wait(t); mq.Exists(t, b.queue+".suspects") {
				t.Error("there is a queue of suspects")
			}
		})
	}
}

func TestAStandbyLeavesTheActiveConsumersSuspectAlone(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key = func(*envelope.Envelope) string { return "k" }
	b.fill(1)
	var order journal[string]
	release := make(chan struct{})
	note := func(who string) envelope.Handler {
		return func(_ context.Context, e *envelope.Envelope) error {
			order.add(who)
			<-release
			return e.Ack()
		}
	}
	active := b.run(note("active"))
	order.wait(t, 1)
	mq.Fill(t, b.queue+".suspects", 1)
	standby := b.run(note("standby"))
	b.await(standby.Consumer, health.Subscribed)
	began := time.Now()

	// The active one does not look for another 10 s. Unless the broker is slow, the standby has given up on it by then.
	rig.Eventually(t, "one of them has the suspect", func() bool { return len(order.all()) == 2 || active.Status().Waiting == 1 })
	if got := order.all(); len(got) == 2 && time.Since(began) < 2*time.Second {
		t.Errorf("after only %v it was run by %v", time.Since(began), got)
	}
	close(release)
	order.wait(t, 2)
	b.must(errors.Join(active.stop(t), standby.stop(t)))
	b.holds(b.queue+".suspects", 0)
}
