package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

// A worker that reconnects, retries, parks what keeps failing, and drains on a signal.
func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	payments, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments", Workers: 8})
	check(err)

	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "payments", envelope.Message{Body: []byte("good card")}))
	check(pub.Publish(ctx, "payments", envelope.Message{Body: []byte("stolen card")}))
	go func() {
		check(b.WaitIdle(ctx, "payments"))
		stop() // in place of a signal
	}()

	check(payments.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
		switch err := charge(ctx, e.Body); {
		case errors.Is(err, errDeclined):
			return e.DeadLetter(err)
		case err != nil:
			return e.Retry(err)
		}
		return e.Ack()
	}))
	parked, err := b.Messages("payments.dlq")
	check(err)
	for _, m := range parked {
		fmt.Printf("parked %s: %s\n", m.Body, m.Error)
	}
	// Output:
	// charged good card
	// parked stolen card: card declined
}

// Three attempts of at most 30 seconds, 50 ms apart.
func ExampleConfig_retries() {
	ctx, b, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue:          "webhooks",
		HandlerTimeout: 30 * time.Second,
		Retry: retry.Policy{
			MaxAttempts: 3,
			BackOff:     func() backoff.BackOff { return backoff.NewConstantBackOff(50 * time.Millisecond) },
		},
	})
	check(err)

	send(ctx, conn, "", "webhooks", "ping")
	runUntilIdle(ctx, b, c, func(_ context.Context, e *envelope.Envelope) error {
		fmt.Println("attempt", e.Attempt)
		return e.Retry(errors.New("endpoint is down"))
	})
	parked, err := b.Messages("webhooks.dlq")
	check(err)
	fmt.Println("parked:", parked[0].Error)
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
	// parked: endpoint is down
}

// Auto mode suits messages that may be lost. Its handlers need no verdict.
func ExampleConfig_auto() {
	ctx, _, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "samples", Acking: acking.Auto})
	check(err)

	send(ctx, conn, "", "samples", "21.5")
	ctx, done := context.WithCancel(ctx)
	defer done()
	check(c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		defer done() // one sample is enough here
		_, err := fmt.Printf("%s\n", e.Body)
		return err
	}))
	// Output: 21.5
}

func ExampleConfig_bindings() {
	ctx, b, conn, stop := start()
	defer stop()

	check(conn.DeclareExchange(ctx, "shop", broker.ExchangeOptions{Type: broker.Topic}))
	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue:        "invoices",
		QueueOptions: broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "shop", Key: "order.*"}}},
	})
	check(err)

	send(ctx, conn, "shop", "order.placed", "order 42")
	runUntilIdle(ctx, b, c, printAndAck)
	// Output: order 42
}

// Each process gets every message, through a private queue. It misses those
// that are sent while it is disconnected.
func ExampleConfig_broadcast() {
	ctx, b, conn, stop := start()
	defer stop()

	check(conn.DeclareExchange(ctx, "evictions", broker.ExchangeOptions{Type: broker.Fanout}))
	c, err := consumer.New(ctx, conn, consumer.Config{
		QueueOptions: broker.QueueOptions{Exclusive: true, Bindings: []broker.Binding{{Exchange: "evictions"}}},
	})
	check(err)

	send(ctx, conn, "evictions", "", "user:7")
	runUntilIdle(ctx, b, c, printAndAck)
	// Output: user:7
}

// For a user who may not declare.
func ExampleConfig_noDeclare() {
	ctx, b, conn, stop := start()
	defer stop()

	// An administrator does this beforehand.
	check(conn.DeclareQueue(ctx, "orders", broker.QueueOptions{}))
	check(retry.Declare(ctx, conn, "orders", 8*time.Second))

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", NoDeclare: true})
	check(err)

	send(ctx, conn, "", "orders", "order 42")
	runUntilIdle(ctx, b, c, printAndAck)
	// Output: order 42
}

// An Envelope from Next can get its verdict later, from any goroutine.
func ExampleConsumer_Next() {
	ctx, _, conn, stop := start()
	defer stop()
	payments := newPayments(ctx, conn, "good card")

	e, err := payments.Next(ctx)
	check(err)
	go func() {
		if err := charge(ctx, e.Body); err != nil {
			_ = e.Retry(err) // if a verdict fails, the broker delivers the message again
			return
		}
		_ = e.Ack()
	}()
	check(payments.Close(ctx)) // it waits for that verdict
	// Output: charged good card
}

func ExampleConsumer_All() {
	ctx, _, conn, stop := start()
	defer stop()
	payments := newPayments(ctx, conn, "first card", "last card")

	for e, err := range payments.All(ctx) {
		if err != nil {
			break // ctx has ended, or the Conn was closed
		}
		if err := charge(ctx, e.Body); err != nil {
			_ = e.Retry(err)
			continue
		}
		_ = e.Ack()
		if string(e.Body) == "last card" {
			break // or it would wait for more
		}
	}
	check(payments.Close(context.WithoutCancel(ctx)))
	// Output:
	// charged first card
	// charged last card
}

func ExampleConsumer_Close() {
	ctx, _, conn, stop := start()
	defer stop()
	payments := newPayments(ctx, conn, "good card")
	_, err := payments.Next(ctx) // it never gets a verdict
	check(err)

	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	var cut *health.DrainError
	if err := payments.Close(ctx); errors.As(err, &cut) {
		fmt.Println("cut short:", cut.Unfinished)
	}
	// Output: cut short: 1
}

// A readiness probe.
func ExampleConsumer_Status() {
	ctx, _, conn, stop := start()
	defer stop()
	payments := newPayments(ctx, conn)

	ready := func(w http.ResponseWriter, _ *http.Request) {
		if s := payments.Status(); s.State != health.Subscribed {
			http.Error(w, fmt.Sprintf("%v: %v", s.State, s.Err), http.StatusServiceUnavailable)
		}
	}

	// A Consumer is not ready until it is asked for a message.
	w := httptest.NewRecorder()
	ready(w, httptest.NewRequest(http.MethodGet, "/ready", nil))
	fmt.Println(w.Code, payments.Status().State)
	check(payments.Close(ctx))
	// Output: 503 idle
}
