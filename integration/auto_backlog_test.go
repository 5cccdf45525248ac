package integration_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
)

// autoMostHeld is how many messages of a backlog can wait in Auto mode.
const autoMostHeld = 1500

// A broker that hears nothing stands for a client that is too busy to cancel.
func TestAutoModeTakesNoMoreOfABacklogWhenItCannotCancel(t *testing.T) {
	for name, adjust := range map[string]func(*consumer.Config){
		"defaults":      func(*consumer.Config) {},
		"single active": func(cfg *consumer.Config) { cfg.QueueOptions.SingleActiveConsumer = true },
	} {
		t.Run(name, func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				const n = 5000
				b.cfg.Acking = acking.Auto
				adjust(&b.cfg)
				ids := b.fill(n)
				c := b.consumer()
				got := []string{b.next(c).ID}
				b.proxy.Stall(proxy.ToBroker)
				mq.Fill(t, b.queue, 1) // a round trip through the queue
				if taken := n + 1 - mq.Ready(t, b.queue); taken > autoMostHeld+1 {
					t.Errorf("%d have left the queue", taken)
				}
				b.proxy.Resume()
				for len(got) < n {
					got = append(got, b.next(c).ID)
				}
				if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(ids))) {
					t.Error("some were lost or repeated")
				}
			})
		})
	}
}

func TestAutoModeLeavesLargeMessagesOnTheBroker(t *testing.T) {
	for name, c := range map[string]struct{ small, large int }{"alone": {0, 12}, "after small ones": {2000, 20}} {
		t.Run(name, func(t *testing.T) {
			rig.EachQueueType(t, func(t *testing.T, kind string) { // serial, for the memory that it takes
				b, g := newBed(t, kind), newLargeGate()
				small, n := c.small, c.large
				b.cfg.Acking = acking.Auto
				ids := append(b.fill(small), b.fillLarge(n)...)
				w := b.run(g.handle)
				g.order.wait(t, small)
				rig.Eventually(t, "it has paused", func() bool { return w.Status().Waiting > 0 && mq.Consumers(t, b.queue) == 0 })
				if held := b.inHand(w.Consumer, n); held > 1+(32<<20)/largeBody {
					t.Errorf("it holds %d messages of 4 MiB", held)
				}
				g.finish(b, append(ids, mq.Fill(t, b.queue, 1000)...), kind == "classic")
				b.must(w.stop(t))
				b.left(0, 0)
			})
		})
	}
}

func TestAutoModeSpendsNoDeliveryLimitOnABacklog(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Acking, b.cfg.QueueOptions.Args = acking.Auto, map[string]any{"x-delivery-limit": 0}
	ids := b.fill(4000)
	c := b.consumer()
	for i, id := range ids {
		if got := b.next(c).ID; got != id {
			t.Fatalf("message %d is %s, not %s", i, got, id)
		}
		if i == 0 {
			rig.Eventually(t, "it has paused", func() bool { return c.Status().Waiting > 1000 && mq.Consumers(t, b.queue) == 0 })
		}
	}
	b.must(c.Close(b.ctx))
	b.left(0, 0)
}

func TestAutoModeHandlesABacklogAtMostOnce(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Acking = acking.Auto
		var seen rig.Ledger
		ids := b.fill(4000)
		cut := b.proxy.CutOn(proxy.Basic, proxy.BasicAck) // what it was for must come again, and run only then
		seen.Sent(ids...)
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			seen.Handled(e.ID)
			return errBoom
		})
		rig.Receive(t, "the cut", cut)
		seen.Wait(t)
		b.must(w.stop(t))
		if b.left(0, 0); len(seen.Duplicates()) > 0 {
			t.Error(seen.String())
		}
	})
}

func TestAutoModeShutsDownInABacklogWithNoLossOrRepeat(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const n = 8000
		b.cfg.Acking = acking.Auto
		var seen rig.Ledger
		b.fill(n)
		stop := make(chan struct{})
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			if seen.Handled(e.ID); seen.Distinct() == 2000 {
				stop <- struct{}{}
			}
			return nil
		})
		rig.Receive(t, "some to be handled", stop)
		b.must(w.stop(t))
		b.left(n-seen.Distinct(), 0)
	})
}

// A timeout would delete the one queue, and spend the other's delivery limit.
func TestAutoModeHoldsNothingUntilTheAckTimeout(t *testing.T) {
	t.Parallel()
	for kind, adjust := range map[string]func(*consumer.Config){
		"classic": func(cfg *consumer.Config) { cfg.QueueOptions.AutoDelete = true },
		"quorum":  func(cfg *consumer.Config) { cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 0} },
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, kind)
			b.cfg.Acking, b.cfg.QueueOptions.AckTimeout = acking.Auto, 6*time.Second
			adjust(&b.cfg)
			ids := b.fill(1200) // past the mark, by less than a window
			c := b.consumer()
			b.next(c)
			rig.Eventually(t, "all have been taken", func() bool {
				s := c.Status()
				b.must(s.LastErr)
				return s.Waiting == len(ids)-1
			})
			for _, id := range ids[1:] {
				if got := b.next(c).ID; got != id {
					t.Fatalf("got %s, not %s", got, id)
				}
			}
			b.must(c.Close(b.ctx))
		})
	}
}

// A quorum queue counts what is in transit at a cancel as delivered.
func TestAutoModeRisksNoDeliveryLimitForALargerWindow(t *testing.T) {
	b := newBed(t, "quorum")
	b.cfg.Acking, b.cfg.QueueOptions.Args = acking.Auto, map[string]any{"x-delivery-limit": 0}
	b.fill(0)
	large := b.fillLarge(5) // which make the window 2
	c := b.consumer()
	for range large {
		b.next(c)
	}
	oneByOne := func(n int) {
		for range n {
			mq.Fill(t, b.queue, 1)
			b.next(c)
		}
	}
	oneByOne(1)
	before := b.proxy.Sent(proxy.Basic, proxy.BasicCancel)
	oneByOne(130)
	if b.proxy.Sent(proxy.Basic, proxy.BasicCancel) > before {
		t.Error("it cancelled with room in the window")
	}
}

func TestAutoModePausesInABacklogWithNoLossOrRepeat(t *testing.T) {
	for name, adjust := range map[string]func(*consumer.Config){
		"defaults": func(*consumer.Config) {},
		"keys":     func(cfg *consumer.Config) { cfg.Key = func(*envelope.Envelope) string { return "one" } },
	} {
		t.Run(name, func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				b.cfg.Acking = acking.Auto
				adjust(&b.cfg)
				ids := b.fill(5000)
				c := b.consumer()
				var got []string
				for i := range ids {
					e := b.next(c)
					got = append(got, e.ID)
					b.must(e.Ack())
					if i%900 == 0 {
						c.Pause()
						rig.Eventually(t, "the flow has stopped", func() bool { return mq.Consumers(t, b.queue) == 0 })
						c.Resume()
					}
				}
				if b.cfg.Key == nil && b.kind == "quorum" {
					slices.Sort(got)
					slices.Sort(ids)
				}
				if !slices.Equal(got, ids) {
					t.Error("some were lost, repeated or out of order")
				}
				b.must(c.Close(b.ctx))
				b.left(0, 0)
			})
		})
	}
}
