package retry_test

import (
	"context"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// start connects to a new embedded broker. The deadline makes a broken example
// fail rather than hang.
func start() (ctx context.Context, b *ackqtest.Broker, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	b = ackqtest.NewBroker()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	return ctx, b, conn, func() {
		_ = conn.Close()
		b.Close()
		cancel()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// send publishes one message to queue.
func send(ctx context.Context, conn *broker.Conn, queue, body string) {
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, queue, envelope.Message{Body: []byte(body)}))
	check(pub.Close(ctx))
}

// runUntilIdle runs h until the queue has no work left, retries included.
func runUntilIdle(ctx context.Context, b *ackqtest.Broker, c *consumer.Consumer, h envelope.Handler) {
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		check(b.WaitIdle(ctx, c.Queue()))
	}()
	check(c.Run(running, h))
}
