package integration_test

import (
	"context"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

func deadLetterAll(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) }

// plainQueue describes a queue that has no others beside it.
func plainQueue(bindings ...broker.Binding) broker.QueueOptions {
	return broker.QueueOptions{Type: broker.Classic, NoDeadLetter: true, Bindings: bindings}
}

// foreignExchange declares an exchange as another program would.
func (b *bed) foreignExchange(name, kind string) {
	b.t.Helper()
	b.must(mq.Channel(b.t).ExchangeDeclare(name, kind, true, false, false, false, nil))
}

func (b *bed) dropExchange(name string) {
	b.t.Helper()
	b.must(mq.Channel(b.t).ExchangeDelete(name, false, false))
}

func (b *bed) hasExchange(name string) bool {
	b.t.Helper()
	return mq.Channel(b.t).ExchangeDeclarePassive(name, "direct", true, false, false, false, nil) == nil
}

// reconnect returns once the Conn has restored its topology on a new connection.
func (b *bed) reconnect() {
	b.t.Helper()
	n := b.conn.Status().Reconnects
	b.proxy.Cut()
	dialReconnected(b.t, b.conn, n+1)
}

// breakADeclaration leaves the Conn with a binding to an exchange that is gone.
func (b *bed) breakADeclaration() {
	b.t.Helper()
	gone := mq.Exchange(b.t)
	b.foreignExchange(gone, "fanout")
	b.must(b.conn.DeclareQueue(b.ctx, mq.Queue(b.t), plainQueue(broker.Binding{Exchange: gone})))
	b.dropExchange(gone)
}

func TestABrokenDeclarationDoesNotStopDeadLetters(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, parked, unrelated := mq.Exchange(t), mq.Queue(t), mq.Queue(t)
		b.breakADeclaration()
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
		b.must(b.conn.DeclareQueue(b.ctx, parked, plainQueue(broker.Binding{Exchange: exchange})))
		b.must(b.conn.DeclareQueue(b.ctx, unrelated, plainQueue()))
		b.cfg.QueueOptions.DeadLetterExchange = exchange
		b.fill(1)
		b.run(deadLetterAll)
		mq.Take(t, parked, 1)

		// What it needs comes back, and nothing else.
		b.dropExchange(exchange)
		mq.Delete(t, parked)
		mq.Delete(t, unrelated)
		mq.Fill(t, b.queue, 1)
		b.holds(parked, 1)
		if mq.Exists(t, unrelated) {
			t.Error("the consumer declared a queue that it does not use")
		}
	})
}

func TestAConsumerRestoresOnlyTheExchangesThatItBindsTo(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		outer, inner, unrelated := mq.Exchange(t), mq.Exchange(t), mq.Queue(t)
		b.breakADeclaration()
		b.must(b.conn.DeclareQueue(b.ctx, unrelated, plainQueue()))
		b.must(b.conn.DeclareExchange(b.ctx, outer, broker.ExchangeOptions{}))
		b.must(b.conn.DeclareExchange(b.ctx, inner, broker.ExchangeOptions{Bindings: []broker.Binding{{Exchange: outer}}}))
		b.dropExchange(outer)
		b.dropExchange(inner)
		mq.Delete(t, unrelated)

		b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: inner}}
		c := b.consumer()
		mq.Publish(t, outer, "", amqp.Publishing{})
		b.must(b.next(c).Ack())
		if mq.Exists(t, unrelated) {
			t.Error("the consumer declared a queue that it does not use")
		}
	})
}

func TestABrokenDeclarationDoesNotStopAReader(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.breakADeclaration()
	c.reconnect()
	c.cfg.From = stream.First()
	c.fill(1)
	r := c.reader()
	e, err := r.Next(c.ctx)
	c.must(err)
	c.must(e.DeadLetter(errBoom))
	c.holds(c.queue+"@ungrouped.dlq", 1)
}

func TestABrokenBindingIsTriedAgainAlone(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	gone, good, other := mq.Exchange(t), mq.Exchange(t), mq.Queue(t)
	b.foreignExchange(gone, "fanout")
	b.must(b.conn.DeclareQueue(b.ctx, other, plainQueue()))
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, plainQueue(broker.Binding{Exchange: gone})))
	b.must(b.conn.DeclareExchange(b.ctx, good, broker.ExchangeOptions{})) // after the queue
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, plainQueue(broker.Binding{Exchange: gone}, broker.Binding{Exchange: good})))
	b.dropExchange(gone)
	b.dropExchange(good)
	mq.Delete(t, b.queue)

	b.reconnect()
	mq.Publish(t, good, "", amqp.Publishing{})
	mq.Delete(t, other)
	binds := b.proxy.Sent(proxy.Queue, proxy.QueueBind)
	rig.Eventually(t, "it has tried again", func() bool { return b.proxy.Sent(proxy.Queue, proxy.QueueBind) > binds+4 })
	if mq.Exists(t, other) {
		t.Error("a declaration that had succeeded was made again")
	}

	b.foreignExchange(gone, "fanout")
	pub := pubNew(t, b.conn, publisher.Config{Exchange: gone})
	rig.Eventually(t, "the binding is back", func() bool { return pub.Publish(b.ctx, "", envelope.Message{}) == nil })
}

func TestADeclarationThatHangsDoesNotHoldUpTheConn(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	s, exchange := snagged(b), mq.Exchange(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
	b.must(b.conn.DeclareQueue(b.ctx, mq.Queue(t), plainQueue(broker.Binding{Exchange: exchange})))
	b.cfg.QueueOptions = plainQueue()
	var seen rig.Ledger
	w := b.run(acker(&seen))
	b.await(w.Consumer, health.Subscribed)

	s.hold(queueBind, 1000, 0)
	b.reconnect()
	seen.Sent(mq.Fill(t, b.queue, 1)...)
	seen.Wait(t)
	b.logged("has not answered")
	s.release()
}

func TestADeclarationThatClosesTheConnectionIsLeftOut(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, plainQueue()))
	accented := b.queue[len(b.queue)-10:] + "-очередь"
	t.Cleanup(func() {
		_ = b.conn.Close()
		mq.Delete(t, accented)
		mq.Delete(t, accented+".dlq")
		b.dropExchange(accented + ".dlx")
	})
	b.must(b.conn.DeclareQueue(b.ctx, accented, b.cfg.QueueOptions))
	mq.Delete(t, accented)
	mq.Declare(t, accented, "classic", nil) // RabbitMQ fails to put the difference in words
	mq.Delete(t, b.queue)

	b.reconnect()
	_, err := b.conn.Inspect(b.ctx, b.queue)
	b.must(err)
	if n := b.conn.Status().Reconnects; n > 1 {
		t.Logf("it took %d connections", n)
		b.logged("closes the connection")
	}
}
