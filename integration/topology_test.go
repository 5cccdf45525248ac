package integration_test

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

// topoQueue declares a queue with a new name through ackq.
func topoQueue(t *testing.T, opts broker.QueueOptions) (string, *publisher.Publisher) {
	t.Helper()
	queue := mq.Queue(t)
	conn, logs := dialConn(t, broker.Dialer{}, mq.URL(t))
	for range 2 {
		dialMust(t, conn.DeclareQueue(dialCtx(t, rig.Timeout), queue, opts))
	}
	if logs.Warnings() > 0 {
		t.Error("a queue differs from its own declaration")
	}
	return queue, pubNew(t, conn, publisher.Config{})
}

func topoConsume(t *testing.T, ch *amqp.Channel, queue string) <-chan amqp.Delivery {
	t.Helper()
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	dialMust(t, err)
	return deliveries
}

func topoEachType(t *testing.T, f func(*testing.T, broker.QueueType)) {
	t.Helper()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		t.Parallel()
		f(t, broker.QueueType(kind))
	})
}

func TestDeclareQueueDefaults(t *testing.T) {
	t.Parallel()
	queue, pub := topoQueue(t, broker.QueueOptions{})
	// The broker accepts these only if they are the queues' own.
	mq.Declare(t, queue, "quorum", amqp.Table{
		"x-delivery-limit": int64(2147483647), "x-dead-letter-exchange": queue + ".dlx",
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	mq.Declare(t, queue+".dlq", "quorum", amqp.Table{"x-delivery-limit": int64(2147483647), "x-overflow": "reject-publish"})

	pubAll(t, pub, queue, "rejected")
	dialMust(t, rig.Receive(t, "the message", topoConsume(t, mq.Channel(t), queue)).Reject(false))
	pubWantIDs(t, queue+".dlq", "rejected")
}

func TestDeclareQueueLimits(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]broker.QueueOptions{"MaxLength": {MaxLength: 2}, "MaxBytes": {MaxBytes: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topoEachType(t, func(t *testing.T, kind broker.QueueType) {
				opts := opts
				opts.Type = kind
				queue, pub := topoQueue(t, opts)
				var err error
				taken := -1
				for ; err == nil && taken < 20; taken++ { // a quorum queue overshoots
					err = pub.Publish(dialCtx(t, rig.Timeout), queue, envelope.Message{Body: []byte("x")})
				}
				least := 2
				if opts.MaxBytes > 0 && kind == broker.Quorum && mq.AtLeast(t, 4, 3) { // it counts more than the bodies
					least = 1
				}
				if pubWant(t, err, publisher.ErrRefused); taken < least || mq.Ready(t, queue) != taken {
					t.Fatalf("%d were confirmed and %d are queued", taken, mq.Ready(t, queue))
				}
			})
		})
	}
}

func TestDeclareQueueDropOldest(t *testing.T) {
	t.Parallel()
	topoEachType(t, func(t *testing.T, kind broker.QueueType) {
		queue, pub := topoQueue(t, broker.QueueOptions{Type: kind, MaxLength: 2, DropOldest: true})
		pubAll(t, pub, queue, "a", "b", "c")
		pubWantIDs(t, queue+".dlq", "a")
		pubWantIDs(t, queue, "b", "c")
	})
}

func TestDeclareQueueTTLAndOwnDeadLetterExchange(t *testing.T) {
	t.Parallel()
	topoEachType(t, func(t *testing.T, kind broker.QueueType) {
		key := mq.Queue(t)
		dead, _ := topoQueue(t, broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: "amq.direct", Key: key}}})
		queue, pub := topoQueue(t, broker.QueueOptions{
			Type: kind, MessageTTL: time.Millisecond, DeadLetterExchange: "amq.direct", DeadLetterKey: key,
		})
		pubAll(t, pub, queue, "expired")
		pubWantIDs(t, dead, "expired")
		if mq.Exists(t, queue+".dlq") || mq.Exists(t, dead+".dlq") {
			t.Error("a dead-letter queue was declared that nothing uses")
		}
	})
}

func TestDeclareQueuePriority(t *testing.T) {
	t.Parallel()
	queue, pub := topoQueue(t, broker.QueueOptions{Type: broker.Classic, MaxPriority: 3})
	pubAll(t, pub, queue, "low")
	dialMust(t, pub.Publish(dialCtx(t, rig.Timeout), queue, envelope.Message{ID: "high", Priority: 3}))
	pubWantIDs(t, queue, "high", "low")
}

func TestDeclareQueueSingleActiveConsumer(t *testing.T) {
	t.Parallel()
	topoEachType(t, func(t *testing.T, kind broker.QueueType) {
		queue, pub := topoQueue(t, broker.QueueOptions{Type: kind, SingleActiveConsumer: true})
		active := topoConsume(t, mq.Channel(t), queue)
		topoConsume(t, mq.Channel(t), queue)
		pubAll(t, pub, queue, "a", "b", "c", "d")
		for range 4 {
			rig.Receive(t, "a message at the first consumer", active)
		}
	})
}

func TestDeclareQueueAckTimeout(t *testing.T) {
	t.Parallel()
	mq.ChannelTick(t)
	queue, pub := topoQueue(t, broker.QueueOptions{AckTimeout: 200 * time.Millisecond})
	pubAll(t, pub, queue, "held")
	deliveries := topoConsume(t, mq.Channel(t), queue)
	rig.Receive(t, "the message", deliveries)
	rig.Receive(t, "the broker to end the subscription", deliveries)
}

func TestDeclareQueueAutoDelete(t *testing.T) {
	t.Parallel()
	queue, _ := topoQueue(t, broker.QueueOptions{AutoDelete: true})
	ch := mq.Channel(t)
	topoConsume(t, ch, queue)
	dialMust(t, ch.Close())
	rig.Eventually(t, "nothing is left", func() bool { return !mq.Exists(t, queue) && !mq.Exists(t, queue+".dlq") })
}

func TestDeclareQueueArgs(t *testing.T) {
	t.Parallel()
	queue, pub := topoQueue(t, broker.QueueOptions{Args: map[string]any{"x-delivery-limit": 0}})
	pubAll(t, pub, queue, "once")
	dialMust(t, rig.Receive(t, "the message", topoConsume(t, mq.Channel(t), queue)).Reject(true))
	pubWantIDs(t, queue+".dlq", "once")
}

func TestDeclareExclusiveQueue(t *testing.T) {
	t.Parallel()
	ctx, exchange, queue := dialCtx(t, rig.Timeout), mq.Exchange(t), mq.Queue(t)
	p, url := mq.Proxy(t)
	conn, logs := dialConn(t, broker.Dialer{}, url)
	dialMust(t, conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
	dialMust(t, conn.DeclareQueue(ctx, queue, broker.QueueOptions{Exclusive: true, Bindings: []broker.Binding{{Exchange: exchange}}}))
	pub := pubNew(t, conn, publisher.Config{Exchange: exchange})
	pubAll(t, pub, "", "before")
	if logs.Warnings() > 0 || mq.Exists(t, queue+".dlq") {
		t.Error("the publishing socket declared the queue too, or it has a dead-letter queue")
	}

	// The broker keeps the queue for the old connection until it sees that end.
	p.CutClientSide()
	dialReconnected(t, conn, 2)
	rig.Eventually(t, "the lock is reported", func() bool { return logs.Count("RESOURCE_LOCKED") > 0 })
	p.Cut()
	rig.Eventually(t, "the queue is back, and bound", func() bool {
		var got bool
		_ = pub.Publish(ctx, "", envelope.Message{})
		err := conn.WithChannel(ctx, func(ch *amqp.Channel) (err error) { _, got, err = ch.Get(queue, true); return err })
		return err == nil && got
	})
	dialMust(t, conn.Close())
	rig.Eventually(t, "the queue goes with its Conn", func() bool { return !mq.Exists(t, queue) })
}

func TestTopologyReturnsAfterAReconnect(t *testing.T) {
	t.Parallel()
	topoEachType(t, func(t *testing.T, kind broker.QueueType) {
		ctx, outer, inner, queue := dialCtx(t, rig.Timeout), mq.Exchange(t), mq.Exchange(t), mq.Queue(t)
		p, url := mq.Proxy(t)
		conn, _ := dialConn(t, broker.Dialer{}, url)
		cutEachStep := func() {
			p.CutOn(proxy.Channel, proxy.ChannelOpen)
			p.CutOn(proxy.Exchange, proxy.ExchangeDeclare)
			p.CutOn(proxy.Queue, proxy.QueueDeclare)
			p.CutOn(proxy.Queue, proxy.QueueBind)
		}
		cutEachStep()
		dialMust(t, conn.DeclareExchange(ctx, outer, broker.ExchangeOptions{Type: broker.Topic}))
		dialMust(t, conn.DeclareExchange(ctx, inner, broker.ExchangeOptions{
			Type: broker.Headers, Internal: true, Bindings: []broker.Binding{{Exchange: outer, Key: "order.*"}},
		}))
		dialMust(t, conn.DeclareQueue(ctx, queue, broker.QueueOptions{
			Type: kind, Bindings: []broker.Binding{{Exchange: inner, Args: map[string]any{"x-match": "all", "shop": 7}}},
		}))
		pub := pubNew(t, conn, publisher.Config{Exchange: outer})

		mq.Delete(t, queue)
		mq.Delete(t, queue+".dlq")
		for _, exchange := range []string{outer, inner, queue + ".dlx"} {
			dialMust(t, mq.Channel(t).ExchangeDelete(exchange, false, false))
		}
		cutEachStep()
		p.Cut()

		m := envelope.Message{ID: "routed", Headers: map[string]any{"shop": 7}}
		dialMust(t, pub.Publish(ctx, "order.paid", m))
		pubWant(t, pub.Publish(ctx, "refund.paid", m), publisher.ErrUnroutable)
		pubWant(t, pub.Publish(ctx, "order.paid", envelope.Message{}), publisher.ErrUnroutable)
		pubWant(t, pubNew(t, conn, publisher.Config{Exchange: inner}).Publish(ctx, "", m), publisher.ErrRefused)
		pubWantIDs(t, queue, "routed")
		mq.Publish(t, queue+".dlx", "", amqp.Publishing{})
	})
}

func TestDeclareErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	ctx, exchange, queue := dialCtx(t, rig.Timeout), mq.Exchange(t), mq.Queue(t)
	conn, _ := dialConn(t, broker.Dialer{}, mq.URL(t))
	bound := broker.QueueOptions{Type: broker.Classic, NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange}}}
	dialWantErr(t, conn.DeclareQueue(ctx, queue, bound), "declare the exchange first")
	dialMust(t, conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{}))
	dialWantErr(t, conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{Type: broker.Topic}), "exists with other options", "'type'")
	dialWantErr(t, conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{AutoDelete: true}), "auto_delete")
	dialWantErr(t, conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{Args: map[string]any{"alternate-exchange": "x"}}), "alternate-exchange")
	dialWantErr(t, conn.DeclareQueue(ctx, mq.Queue(t), broker.QueueOptions{NoDeadLetter: true, Args: map[string]any{"x-expires": "soon"}}), "x-expires")
	dialWantErr(t, conn.DeclareQueue(ctx, queue+"\xff", bound), "not UTF-8")
	dialWantErr(t, conn.DeclareExchange(ctx, strings.Repeat("x", 256), broker.ExchangeOptions{}), "256 bytes")
	dialMust(t, conn.DeclareQueue(ctx, queue, bound))
	if n := conn.Status().Reconnects; n > 0 {
		t.Errorf("the errors cost %d connections", n)
	}
}
