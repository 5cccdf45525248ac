package consumer_test

import (
	"context"
	"errors"
	"fmt"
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

// send publishes a message for each body.
func send(ctx context.Context, conn *broker.Conn, exchange, key string, bodies ...string) {
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: exchange})
	check(err)
	for _, body := range bodies {
		check(pub.Publish(ctx, key, envelope.Message{Body: []byte(body)}))
	}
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

// newPayments returns a Consumer whose queue holds a message for each body.
func newPayments(ctx context.Context, conn *broker.Conn, bodies ...string) *consumer.Consumer {
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments"})
	check(err)
	send(ctx, conn, "", "payments", bodies...)
	return c
}

var errDeclined = errors.New("card declined")

// charge stands in for a payment gateway.
func charge(_ context.Context, card []byte) error {
	if string(card) == "stolen card" {
		return errDeclined
	}
	fmt.Printf("charged %s\n", card)
	return nil
}

func printAndAck(_ context.Context, e *envelope.Envelope) error {
	fmt.Printf("%s\n", e.Body)
	return e.Ack()
}
