package main

import (
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// A queue is one that every client uses in turn, with a fanout exchange of the
// same name for those that need one.
type queue struct {
	name, kind string
	conn       *broker.Conn
}

func dial() *amqp.Connection { return must(amqp.Dial(*brokerURL)) }

func newQueue(kind string) *queue {
	q := &queue{name: "ackq-bench-" + uuid.NewString()[:8], kind: kind, conn: must(broker.Dial(ctx, *brokerURL))}
	check(q.conn.DeclareExchange(ctx, q.name, broker.ExchangeOptions{Type: broker.Fanout}))
	opts := q.config().QueueOptions
	opts.Bindings = []broker.Binding{{Exchange: q.name}}
	check(q.conn.DeclareQueue(ctx, q.name, opts))
	return q
}

// config is ackq's defaults, with 8 workers.
func (q *queue) config() consumer.Config {
	return consumer.Config{Queue: q.name, Workers: workers, QueueOptions: broker.QueueOptions{Type: broker.QueueType(q.kind)}}
}

func (q *queue) with(f func(ch *amqp.Channel)) {
	check(q.conn.WithChannel(ctx, func(ch *amqp.Channel) error { f(ch); return nil }))
}

// len waits until the count is stable. The count still changes just after a consumer has left.
func (q *queue) len() (n int) {
	q.with(func(ch *amqp.Channel) {
		for last := -1; n != last; time.Sleep(30 * time.Millisecond) {
			last, n = n, must(ch.QueueDeclarePassive(q.name, true, false, false, false, nil)).Messages
		}
	})
	return n
}

// fill brings the queue up to n messages with bodies of that size.
func (q *queue) fill(n, size int) {
	pub := must(publisher.New(ctx, q.conn, publisher.Config{}))
	m := envelope.Message{Body: make([]byte, size)}
	for range n - q.len() {
		must(pub.Send(ctx, q.name, m))
	}
	check(pub.Close(ctx))
}

func (q *queue) purge() {
	if q.kind != "stream" {
		q.with(func(ch *amqp.Channel) { must(ch.QueuePurge(q.name, false)) })
	}
}

func (q *queue) remove() {
	q.with(func(ch *amqp.Channel) {
		must(ch.QueueDelete(q.name, false, false, false))
		must(ch.QueueDelete(q.name+".dlq", false, false, false))
		must(ch.QueueDelete(q.name+".suspects", false, false, false))
		check(ch.ExchangeDelete(q.name, false, false))
		check(ch.ExchangeDelete(q.name+".dlx", false, false))
	})
	check(q.conn.Close())
}
