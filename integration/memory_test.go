package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

const (
	largeBody = 4 << 20
	mostLarge = (64 << 20) / largeBody // that a consumer keeps
)

// fillLarge puts n messages of largeBody in the queue.
func (b *bed) fillLarge(n int) (ids []string) {
	b.t.Helper()
	body, messages := make([]byte, largeBody), make([]amqp.Publishing, n)
	for i := range messages {
		ids = append(ids, fmt.Sprint("large-", i))
		messages[i] = amqp.Publishing{MessageId: ids[i], Body: body}
	}
	mq.Publish(b.t, "", b.queue, messages...)
	return ids
}

// A largeGate is a handler that stops at a large message until it is opened.
type largeGate struct {
	open        chan struct{}
	order       journal[string]
	redelivered atomic.Int32
}

func newLargeGate() *largeGate { return &largeGate{open: make(chan struct{})} }

func (g *largeGate) handle(ctx context.Context, e *envelope.Envelope) error {
	if strings.HasPrefix(e.ID, "large-") {
		select {
		case <-g.open:
		case <-ctx.Done():
		}
		if len(e.Body) != largeBody || e.Attempt != 1 {
			return fmt.Errorf("%d bytes at attempt %d", len(e.Body), e.Attempt)
		}
	}
	if e.Redelivered {
		g.redelivered.Add(1)
	}
	g.order.add(e.ID)
	return e.Ack()
}

// finish opens the gate, and checks that each of ids is handled once.
func (g *largeGate) finish(b *bed, ids []string, inOrder bool) {
	b.t.Helper()
	close(g.open)
	got := g.order.wait(b.t, len(ids))
	if !inOrder {
		got, ids = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(ids))
	}
	if !slices.Equal(got, ids) {
		b.t.Errorf("%d messages came as %d, or out of order; the last were %v", len(ids), len(got), got[max(len(got)-40, 0):])
	}
}

// growWindow sends small messages until the window is at least n, and waits for them.
func (g *largeGate) growWindow(b *bed, c *consumer.Consumer, n int) (ids []string) {
	b.t.Helper()
	before := len(g.order.all())
	b.window(c, "has grown", func(window int) bool {
		if window < n {
			b.proxy.Stall(proxy.ToClient) // so that a backlog forms
			ids = append(ids, mq.Fill(b.t, b.queue, 500)...)
			b.proxy.Resume()
		}
		return window >= n
	})
	g.order.wait(b.t, before+len(ids))
	return ids
}

// inHand waits until each of n messages is either in hand or in the queue, and
// returns how many are in hand.
func (b *bed) inHand(c *consumer.Consumer, n int) (held int) {
	b.t.Helper()
	rig.Eventually(b.t, "all are accounted for", func() bool {
		s := c.Status()
		held = s.Active + s.Waiting
		return held > 1 && held+mq.Ready(b.t, b.queue) == n
	})
	return held
}

func TestLargeMessagesAfterSmallOnesStayOnTheBroker(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) { // serial, for the memory that it takes
		b, g := newBed(t, kind), newLargeGate()
		const n = mostLarge + 8
		b.fill(0)
		w := b.run(g.handle)
		ids := g.growWindow(b, w.Consumer, 2*n)
		b.proxy.Stall(proxy.ToClient) // so that all are promised before the first is seen
		ids = append(ids, b.fillLarge(n)...)
		b.proxy.Resume()
		if held := b.inHand(w.Consumer, n); held > mostLarge {
			t.Errorf("it holds %d messages of 4 MiB", held)
		}
		g.finish(b, ids, kind == "classic")
		g.growWindow(b, w.Consumer, 2*n)
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

// The blocked handler makes the window shrink, and each new subscription has room again.
func TestAWindowThatHasShrunkTakesNoMoreLargeMessages(t *testing.T) {
	b, g := newBed(t, "classic"), newLargeGate() // a quorum queue's window shrinks only when it is full
	b.fill(0)
	w := b.run(g.handle)
	ids := g.growWindow(b, w.Consumer, 2*mostLarge)
	b.proxy.Stall(proxy.ToClient)
	ids = append(ids, b.fillLarge(mostLarge)...)
	b.proxy.Resume()
	b.window(w.Consumer, "has shrunk", func(window int) bool { return window == 1 })
	ids = append(ids, b.fillLarge(1)...)
	if held := b.inHand(w.Consumer, mostLarge+1); held > mostLarge {
		t.Errorf("it holds %d messages of 4 MiB", held)
	}
	g.finish(b, ids, true)
	b.must(w.stop(t))
	b.left(0, 0)
}

func TestLargeMessagesAreKeptWhereHandingBackWouldHarm(t *testing.T) {
	for name, adjust := range map[string]func(*consumer.Config){
		"a delivery limit": func(cfg *consumer.Config) { cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 0} },
		"a fixed window":   func(cfg *consumer.Config) { cfg.Prefetch = prefetch.Fixed(50) },
		"keys": func(cfg *consumer.Config) {
			cfg.Key, cfg.NoSingleActiveConsumer = func(*envelope.Envelope) string { return "one" }, true
			cfg.Prefetch = prefetch.Adaptive(1, 50)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, g := newBed(t, "quorum"), newLargeGate()
			adjust(&b.cfg)
			b.fill(0)
			w := b.run(g.handle)
			ids := g.growWindow(b, w.Consumer, 2*mostLarge)
			b.proxy.Stall(proxy.ToClient)
			ids = append(ids, b.fillLarge(mostLarge+2)...)
			b.proxy.Resume()
			b.logged("holds more than 64 MiB")
			if g.finish(b, ids, true); g.redelivered.Load() > 0 {
				t.Errorf("%d were redelivered", g.redelivered.Load())
			}
			b.must(w.stop(t))
			b.left(0, 0)
		})
	}
}

func TestAShutdownWhileLargeMessagesAreHandedBackLosesNothing(t *testing.T) {
	b, g := newBed(t, "quorum"), newLargeGate()
	const n = mostLarge + 4
	b.fill(0)
	b.fillLarge(n)
	c := b.consumer() // under Next, whose first window is 64
	e := b.next(c)
	if held := b.inHand(c, n); held > mostLarge {
		t.Errorf("it holds %d messages of 4 MiB", held)
	}
	close(g.open)
	b.must(g.handle(b.ctx, e))
	b.must(c.Close(b.ctx))
	b.left(n-1, 0)
}
