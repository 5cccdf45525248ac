package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

func (b *bed) window(c *consumer.Consumer, what string, ok func(int) bool) {
	b.t.Helper()
	rig.Eventually(b.t, "the window "+what, func() bool { return ok(c.Status().Window) })
}

func TestTheWindowFollowsTheLoadAndDisturbsNothing(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch = prefetch.Adaptive(2, 40)
		b.must(b.consumer().Close(b.ctx))
		var ids []string
		var order journal[string]
		var slow atomic.Bool
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			if order.add(e.ID); e.Redelivered {
				t.Errorf("%s was redelivered", e.ID)
			}
			if slow.Load() {
				time.Sleep(40 * time.Millisecond)
			}
			return e.Ack()
		})
		backlog := func() {
			if len(ids)-len(order.all()) < 100 {
				ids = append(ids, mq.Fill(t, b.queue, 300)...)
			}
		}
		for range 2 {
			slow.Store(false)
			b.window(w.Consumer, "has grown", func(n int) bool { backlog(); return n >= 20 })
			slow.Store(true)
			b.window(w.Consumer, "has shrunk", func(n int) bool { backlog(); return n <= 5 })
			rig.Eventually(t, "the broker has followed", func() bool {
				backlog()
				ready := mq.Ready(t, b.queue)
				return len(ids)-ready-len(order.all()) <= 5
			})
		}
		slow.Store(false)
		if got := order.wait(t, len(ids)); !slices.Equal(got, ids) {
			t.Errorf("%d messages came as %d, or out of order", len(ids), len(got))
		}
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

func TestTheWindowGrowsAgainAfterAReconnect(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		w := b.run(acker(&seen))
		for round := range 2 {
			rig.Eventually(t, "it has a new subscription", func() bool { return b.logs.Count("subscribed again") == round })
			b.window(w.Consumer, "has grown", func(n int) bool {
				seen.Sent(mq.Fill(t, b.queue, 50)...)
				return n > 20
			})
			seen.Wait(t)
			b.proxy.Cut()
		}
	})
}

func TestResizingUnderPatchyTrafficRedeliversNothing(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Workers = 4
		b.proxy.SetDelay(2 * time.Millisecond) // so that there is often something in transit
		for range 8 {
			var seen rig.Ledger
			w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
				if e.Redelivered {
					t.Errorf("%s was redelivered", e.ID)
				}
				return acker(&seen)(ctx, e)
			})
			b.window(w.Consumer, "has grown", func(n int) bool {
				for size := range 6 {
					seen.Sent(mq.Fill(t, b.queue, 1+size*size)...)
				}
				return n > 4
			})
			seen.Wait(t)
			b.must(w.stop(t))
		}
		b.left(0, 0)
	})
}

func TestLargeMessagesKeepTheWindowSmall(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	mq.Publish(t, "", b.queue, slices.Repeat([]amqp.Publishing{{Body: make([]byte, 2<<20)}}, 40)...)
	var windows journal[int]
	c := b.consumer()
	go func() {
		_ = c.Run(b.ctx, func(_ context.Context, e *envelope.Envelope) error {
			windows.add(c.Status().Window)
			return e.Ack()
		})
	}()
	if most := slices.Max(windows.wait(t, 40)); most > 16 {
		t.Errorf("the window reached %d messages of 2 MiB", most)
	}
}

func TestNextCanHoldMoreThanTheFirstWindow(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(500)
		c := b.consumer()
		var held []*envelope.Envelope
		for range 500 {
			held = append(held, b.next(c))
		}
		for _, e := range held {
			b.must(e.Ack())
		}
		b.must(c.Close(b.ctx))
		b.left(0, 0)
	})
}

func TestStuckCopiesDoNotStopADefaultConsumer(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.QueueOptions.DeadLetterExchange = mq.Exchange(t) // which nobody declares
		ids := b.fill(300)
		var seen rig.Ledger
		seen.Sent(ids[20:]...)
		b.run(func(ctx context.Context, e *envelope.Envelope) error {
			if slices.Contains(ids[:20], e.ID) {
				return e.DeadLetter(errBoom)
			}
			return acker(&seen)(ctx, e)
		})
		seen.Wait(t)
	})
}

func TestTheWindowIsFixedWhereAResizeIsUnsafe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		opts               broker.QueueOptions
		existing, declared bool
	}{
		"single active":          {opts: broker.QueueOptions{SingleActiveConsumer: true}},
		"auto-delete":            {opts: broker.QueueOptions{AutoDelete: true}},
		"expiring":               {opts: broker.QueueOptions{Args: map[string]any{"x-expires": 600_000}}},
		"undeclared":             {declared: true},
		"secretly single active": {opts: broker.QueueOptions{SingleActiveConsumer: true}, existing: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			b.must(b.conn.DeclareQueue(b.ctx, b.queue, c.opts))
			if b.cfg.NoDeclare, b.cfg.Prefetch = c.declared, prefetch.Adaptive(1, 500); !c.existing {
				b.cfg.QueueOptions = c.opts
				if _, err := consumer.New(b.ctx, b.conn, b.cfg); !strings.Contains(fmt.Sprint(err), "cannot be adaptive") {
					t.Errorf("New returned %v", err)
				}
				b.cfg.Prefetch = prefetch.Policy{}
			}
			var seen rig.Ledger
			seen.Sent(mq.Fill(t, b.queue, 3000)...)
			w := b.run(acker(&seen))
			seen.Wait(t)
			if n := b.proxy.Sent(proxy.Basic, proxy.BasicConsume); n != 1 || w.Status().Window != 64 || c.existing != (b.logs.Count("window is fixed") > 0) {
				t.Errorf("it subscribed %d times, and its window is %d", n, w.Status().Window)
			}
		})
	}
}

func TestAckBatchAndDelay(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch, b.cfg.AckBatch, b.cfg.AckDelay = prefetch.Fixed(100), 10, time.Hour
		b.fill(12)
		c := b.consumer()
		frames := func() int { return b.proxy.Sent(proxy.Basic, proxy.BasicAck) }
		for range 9 {
			b.must(b.next(c).Ack())
		}
		if mq.Ready(t, b.queue); frames() != 0 { // a round trip later
			t.Fatalf("9 acks took %d frames", frames())
		}
		b.must(b.next(c).Ack())
		rig.Eventually(t, "the batch is sent", func() bool { return frames() == 1 })
		b.must(b.next(c).Ack())
		if b.must(b.next(c).Commit(b.ctx)); frames() != 2 {
			t.Errorf("a batch and a Commit took %d frames", frames())
		}
	})
}

func TestTheWindowGrowsWhenTheBrokerMovesAway(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Workers = 4
		b.fill(3000)
		var fast atomic.Bool
		var seen rig.Ledger
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			if !fast.Load() {
				time.Sleep(300 * time.Millisecond)
			}
			return acker(&seen)(ctx, e)
		})
		rig.Eventually(t, "it has settled", func() bool { return seen.Distinct() >= 16 })
		b.proxy.SetDelay(20 * time.Millisecond)
		fast.Store(true)
		b.window(w.Consumer, "has grown", func(n int) bool { return n > 100 })
	})
}

func TestTheBrokerFollowsAGrownWindow(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch = prefetch.Adaptive(1, 40)
		var seen rig.Ledger
		var gate sync.RWMutex
		b.fill(0)
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			gate.RLock()
			defer gate.RUnlock()
			return acker(&seen)(ctx, e)
		})
		b.window(w.Consumer, "has grown", func(n int) bool {
			seen.Sent(mq.Fill(t, b.queue, 100)...)
			return n >= 20
		})
		seen.Wait(t)
		gate.Lock()
		defer gate.Unlock()
		mq.Fill(t, b.queue, 100)
		rig.Eventually(t, "the broker has sent as many", func() bool { return mq.Ready(t, b.queue) <= 80 })
	})
}
