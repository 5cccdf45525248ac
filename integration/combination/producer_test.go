package combination_test

import (
	"context"
	"math"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/stream"
)

// newProducer declares the source, publishes what is there before the members
// start, and returns how to publish the rest.
func (w *world) newProducer() (produce func()) {
	ctx := context.Background()
	dialer := broker.Dialer{
		NetDial: func(context.Context, string, string) (net.Conn, error) { return w.broker.Connect() },
		Logger:  w.history.logger("producer"), Heartbeat: time.Minute,
	}
	conn, err := dialer.Dial(ctx, brokerURL)
	if err != nil {
		w.t.Fatal(err)
	}
	w.cleanup = append(w.cleanup, conn.Close)

	var publish func(*message) error
	if isStream(w.plan) {
		for _, key := range w.streamCfg.Options.BindingKeys {
			w.check(conn.DeclareExchange(ctx, source, broker.ExchangeOptions{Type: broker.Direct}))
			w.check(stream.Declare(ctx, conn, source+"-"+key, stream.Options{Bindings: []broker.Binding{{Exchange: source, Key: key}}}))
		}
		if publishesNatively(w.plan) {
			return w.startNativeProducer(conn)
		}
		pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: source, Options: w.streamCfg.Options})
		if err != nil {
			w.t.Fatal(err)
		}
		publish = func(m *message) error {
			key, out := w.forStream(m)
			return pub.Publish(ctx, key, out)
		}
	} else {
		if exchange := w.cfg.QueueOptions.DeadLetterExchange; exchange != "" {
			w.check(conn.DeclareExchange(ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
		}
		c, err := consumer.New(ctx, conn, w.cfg)
		if err != nil {
			w.t.Fatal(err)
		}
		w.check(c.Close(ctx))
		if publish = w.queueProducer(); isPartitioned(w.plan) {
			publish = w.partitionProducer(conn, publish)
		}
		if isScheduled(w.plan) {
			publish = w.scheduleProducer(conn, publish)
		}
	}
	for _, m := range w.messages {
		if m.delay > 0 {
			break
		}
		w.check(publish(m))
		w.published.Add(1)
	}
	w.handBack()
	return func() { w.produce(publish) }
}

// handBack raises the delivery count of the first messages in the queue.
func (w *world) handBack() {
	for range w.returns {
		ch := w.channel()
		w.check(ch.Qos(w.handedBack, 0, false))
		for _, queue := range w.workQueues() {
			_, err := ch.Consume(queue, "", false, false, false, false, nil)
			w.check(err)
		}
		w.check(ch.Close())
	}
}

// queueProducer uses the plain client, which can send ackq's own headers.
func (w *world) queueProducer() func(*message) error {
	ch := w.channel()
	return func(m *message) error {
		queue, headers := source, amqp.Table{}
		if m.suspect { // as docs/formats.md has it
			home, exchange, key := w.routeOf(m)
			queue, headers = home+".suspects", amqp.Table{"ackq-queue": home, "ackq-attempt": int64(0), "ackq-exchange": exchange, "ackq-routing-key": key}
			args := amqp.Table{
				"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32), "x-overflow": "reject-publish",
				"x-dead-letter-exchange": "", "x-dead-letter-routing-key": home, "x-dead-letter-strategy": "at-least-once",
			}
			if timeout := w.cfg.QueueOptions.AckTimeout; timeout > 0 {
				args["x-consumer-timeout"] = timeout.Milliseconds()
			}
			if _, err := ch.QueueDeclare(queue, true, false, false, false, args); err != nil {
				return err
			}
		}
		if err := ch.Publish("", queue, false, false, amqp.Publishing{MessageId: m.id, CorrelationId: m.key, Headers: headers}); err != nil {
			return err
		}
		return ch.Qos(1, 0, false) // its reply shows that the broker has the message
	}
}

// produce publishes each remaining message exactly once, and in order.
func (w *world) produce(publish func(*message) error) {
	for _, m := range w.messages[w.published.Load():] {
		for wait := m.delay; ; wait = time.Second {
			if sleep(w.ctx, wait) != nil {
				return
			}
			if !w.alarms.on() && !w.nacks.on() {
				break
			}
		}
		w.check(publish(m))
		w.published.Add(1)
	}
}
