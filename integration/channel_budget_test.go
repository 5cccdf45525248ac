package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// onSameConn returns a bed with another queue.
func (b *bed) onSameConn() *bed {
	other := *b
	other.queue = mq.Queue(b.t)
	other.dlq, other.cfg.Queue = other.queue+".dlq", other.queue
	return &other
}

func TestEveryConsumerThatStartsCanFinishItsWork(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.limitChannels(8)
		b.cfg.Retry = every(10*time.Millisecond, 2)
		var commits journal[error]
		fail := func(ctx context.Context, e *envelope.Envelope) error {
			commits.add(errors.Join(e.Retry(errBoom), e.Commit(ctx)))
			return nil
		}
		var beds []*bed
		for range map[string]int{"classic": 7, "quorum": 6}[b.kind] { // crash protection takes one
			next := b.onSameConn()
			b.await(next.run(fail).Consumer, health.Subscribed)
			beds = append(beds, next)
		}
		for round := 1; round <= 2; round++ {
			for _, b := range beds {
				mq.Fill(t, b.queue, 1)
			}
			for _, b := range beds {
				b.holds(b.dlq, round)
			}
			if round == 1 {
				commits.wait(t, 2*len(beds)) // or the cut could lose an ack, and repeat a letter
				b.must(errors.Join(commits.all()...))
				b.must(b.conn.DeclareExchange(b.ctx, mq.Exchange(t), broker.ExchangeOptions{})) // to be restored
				b.proxy.Cut()
				dialReconnected(t, b.conn, 2)
			}
		}
		_, err := consumer.New(b.ctx, b.conn, b.cfg)
		dialWantErr(t, err, "channel_max is 8", "another Conn")
		if mq.Exists(t, b.queue) || mq.Exists(t, b.dlq) {
			t.Error("the consumer that was refused left a queue")
		}
		dialWantErr(t, b.conn.WithChannel(b.ctx, func(*amqp.Channel) error { return nil }), "channel_max is 8")
	})
}

func TestChannelsAreGivenBackAtCloseAndWhenNewFails(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	var limit atomic.Int32
	limit.Store(2)
	b.brokerLimitsChannels(&limit)
	for round := 1; round <= 3; round++ {
		_, err := consumer.New(b.ctx, b.conn, consumer.Config{Queue: mq.Queue(t), NoDeclare: true})
		dialWantErr(t, err, "is missing")
		b.must(b.consumer().Close(b.ctx)) // never started
		w := b.failTwice()
		mq.Fill(t, b.queue, 1)
		b.holds(b.dlq, round)
		_, err = consumer.New(b.ctx, b.conn, b.cfg)
		dialWantErr(t, err, "channel_max is 2")
		b.must(w.stop(t))
	}
}

func TestPublishersLeaveConsumersAChannelForTheirCopies(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.limitChannels(3)
	b.failTwice()
	var pubs []*publisher.Publisher
	for range 2 {
		pub, err := publisher.New(b.ctx, b.conn, publisher.Config{})
		b.must(err)
		b.must(pub.Publish(b.ctx, b.queue, envelope.Message{}))
		pubs = append(pubs, pub)
	}
	b.holds(b.dlq, 2)
	_, err := publisher.New(b.ctx, b.conn, publisher.Config{})
	dialWantErr(t, err, "publishing socket", "channel_max is 3")
	_, err = consumer.New(b.ctx, b.conn, b.cfg)
	dialWantErr(t, err, "publishing socket", "channel_max is 3")
	letters, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
	b.must(err)
	_, err = letters.Replay(b.ctx, dlx.Filter{})
	dialWantErr(t, err, "publishing socket", "channel_max is 3")
	b.holds(b.dlq, 2)

	b.must(pubs[0].Close(b.ctx))
	for range 2 {
		if n, err := letters.Replay(b.ctx, dlx.Filter{Limit: 1}); n != 1 || err != nil {
			t.Fatalf("replayed %d: %v", n, err)
		}
	}
}

func TestNewNamesTheCallsThatHoldItsChannel(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.limitChannels(2)
	release := b.holdChannels(1, 1)
	_, err := consumer.New(b.ctx, b.conn, b.cfg)
	dialWantErr(t, err, "WithChannel", "channel_max is 2")
	release()
	b.consumer()
}

func TestALowerLimitAfterAReconnectIsReported(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	var limit atomic.Int32
	limit.Store(3)
	b.brokerLimitsChannels(&limit)
	workers := []*worker{b.failTwice(), b.failTwice()}
	rig.Eventually(t, "both are subscribed", func() bool { return mq.Consumers(t, b.queue) == 2 })
	limit.Store(2)
	b.proxy.Cut()
	b.logged("channel_max is 2")
	mq.Fill(t, b.queue, 1)
	b.holds(b.dlq, 1)
	if workers[0].Status().Ready() && workers[1].Status().Ready() {
		t.Error("the consumer that has no channel is ready")
	}
}

func TestAReaderGetsChannelsForItsPartitionsOrIsRefused(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 3})
	c.limitChannels(5)
	c.cfg.Group = "g"
	_, err := stream.New(c.ctx, c.conn, c.cfg)
	dialWantErr(t, err, "needs 6 more", "channel_max is 5")

	c.cfg.Assign = []int{0, 1}
	c.must(c.reader().Close(c.ctx))
	r := c.reader()
	done := dialAsync(func() error {
		return r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	})
	dialWantErr(t, r.Assign(c.ctx, 2), "channel_max is 5")
	c.must(r.Unassign(c.ctx, 0))
	c.must(r.Assign(c.ctx, 2))
	c.append(c.partition(1), 1, 0)
	c.append(c.partition(2), 1, 0)
	c.holds(c.queue+"@g.dlq", 2)
	c.must(r.Close(c.ctx))
	c.must(rig.Receive(t, "Run to return", done))
}

func TestLookUpsThatHangLeaveConsumersWorking(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	s := snagged(b)
	b.await(b.run(acker(new(rig.Ledger))).Consumer, health.Subscribed)
	letters, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
	b.must(err)
	const calls = 16
	s.hold([]byte{0, 50, 0, 10}, calls, 0) // queue.declare
	var results []<-chan error
	for range calls / 2 {
		results = append(results,
			dialAsync(func() error { _, err := b.conn.Inspect(b.ctx, b.queue); return err }),
			dialAsync(func() error { _, err := letters.Purge(b.ctx, dlx.Filter{}); return err }))
	}
	rig.Eventually(t, "the calls hang", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.left == 0
	})
	other := b.onSameConn()
	other.ctx = dialCtx(t, rig.Timeout)
	other.failTwice()
	mq.Fill(t, other.queue, 1)
	other.holds(other.dlq, 1)
	s.release()
	for _, result := range results {
		b.must(rig.Receive(t, "a look-up", result))
	}
}

func TestSuspectsRunWhileEveryOtherChannelIsTaken(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.limitChannels(4)
	first := b.run(acker(new(rig.Ledger))) // declares the queue of suspects
	b.await(first.Consumer, health.Subscribed)
	b.must(first.stop(t))
	var handled rig.Ledger
	handled.Sent(mq.Fill(t, b.queue+".suspects", 1)...)
	c := b.consumer()
	b.holdChannels(4, 1)
	done := dialAsync(func() error { return c.Run(b.ctx, acker(&handled)) })
	handled.Wait(t)
	b.must(c.Close(b.ctx))
	b.must(rig.Receive(t, "Run to return", done))
}

func TestAPublisherWithNoSpareChannelWaitsForOneThatHangs(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	b.url += "?channel_max=2"
	s := snagged(b)
	var pubs [2]*publisher.Publisher
	for i := range pubs {
		var err error
		pubs[i], err = publisher.New(b.ctx, b.conn, publisher.Config{})
		b.must(err)
	}
	opened := b.proxy.Sent(proxy.Channel, proxy.ChannelOpen)
	s.hold(basicPublish, 1, 0)
	hung := dialAsync(func() error { return pubs[0].Publish(b.ctx, b.queue, envelope.Message{}) })
	rig.Eventually(t, "the publisher has tried another channel", func() bool {
		return b.proxy.Sent(proxy.Channel, proxy.ChannelOpen) >= opened+2
	})
	time.Sleep(2 * time.Second) // in which it would leave; nothing shows that it has decided not to
	b.must(pubs[1].Publish(b.ctx, b.queue, envelope.Message{}))
	s.release()
	b.must(rig.Receive(t, "the first publish", hung))
	b.holds(b.queue, 2)
}
