package dlx_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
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

// park dead-letters a message of queue for each cause, with the IDs queue-1,
// queue-2 and so on.
func park(ctx context.Context, b *ackqtest.Broker, conn *broker.Conn, queue string, opts broker.QueueOptions, causes ...string) {
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: queue, QueueOptions: opts})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	for i, cause := range causes {
		check(pub.Publish(ctx, queue, envelope.Message{ID: fmt.Sprint(queue, "-", i+1)}))
		e, err := c.Next(ctx)
		check(err)
		check(e.DeadLetter(errors.New(cause)))
		check(b.WaitIdle(ctx, queue)) // copies in flight together can overtake each other
	}
	check(pub.Close(ctx))
	check(c.Close(ctx))
}

// deadPayments returns a dead-letter queue that holds a letter for each cause.
func deadPayments(causes ...string) (ctx context.Context, dead *dlx.Queue, stop func()) {
	ctx, b, conn, stop := start()
	park(ctx, b, conn, "payments", broker.QueueOptions{}, causes...)
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments"})
	check(err)
	return ctx, dead, stop
}
