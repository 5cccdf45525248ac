package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

// What the examples take for granted.
var (
	ctx      context.Context
	conn     *broker.Conn       // from broker.Dial
	payments *consumer.Consumer // from consumer.New
	handle   envelope.Handler

	charge      func(context.Context, []byte) error
	errDeclined = errors.New("card declined")
)

// A worker that reconnects, retries, parks what keeps failing, and drains on a signal.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	conn, err := broker.Dial(ctx, "amqp://localhost")
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = conn.Close() }()

	payments, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments", Workers: 8})
	if err != nil {
		log.Print(err)
		return
	}
	err = payments.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
		switch err := charge(ctx, e.Body); {
		case errors.Is(err, errDeclined):
			return e.DeadLetter(err)
		case err != nil:
			return e.Retry(err)
		}
		return e.Ack()
	})
	if err != nil {
		log.Print(err)
	}
}

// Ten attempts of at most 30 seconds, a minute apart.
func ExampleConfig_retries() {
	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue:          "webhooks",
		HandlerTimeout: 30 * time.Second,
		Retry: retry.Policy{
			MaxAttempts: 10,
			BackOff:     func() backoff.BackOff { return backoff.NewConstantBackOff(time.Minute) },
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Run(ctx, handle))
}

// Auto mode suits messages that may be lost. Its handlers need no verdict.
func ExampleConfig_auto() {
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "samples", Acking: acking.Auto})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		_, err := fmt.Printf("%s\n", e.Body)
		return err
	}))
}

func ExampleConfig_bindings() {
	if err := conn.DeclareExchange(ctx, "shop", broker.ExchangeOptions{Type: broker.Topic}); err != nil {
		log.Fatal(err)
	}
	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue:        "invoices",
		QueueOptions: broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "shop", Key: "order.*"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Run(ctx, handle))
}

// Each process gets every message, through a private queue. It misses those
// that are sent while it is disconnected.
func ExampleConfig_broadcast() {
	if err := conn.DeclareExchange(ctx, "evictions", broker.ExchangeOptions{Type: broker.Fanout}); err != nil {
		log.Fatal(err)
	}
	c, err := consumer.New(ctx, conn, consumer.Config{
		QueueOptions: broker.QueueOptions{Exclusive: true, Bindings: []broker.Binding{{Exchange: "evictions"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Run(ctx, handle))
}

// For a user who may not declare. See [retry.Declare] for the preparation.
func ExampleConfig_noDeclare() {
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", NoDeclare: true})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Run(ctx, handle))
}

// An Envelope from Next can get its verdict later, from any goroutine.
func ExampleConsumer_Next() {
	e, err := payments.Next(ctx)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := charge(ctx, e.Body); err != nil {
			_ = e.Retry(err) // if a verdict fails, the broker delivers the message again
			return
		}
		_ = e.Ack()
	}()
	if err := payments.Close(ctx); err != nil { // it waits for that verdict
		log.Fatal(err)
	}
}

func ExampleConsumer_All() {
	for e, err := range payments.All(ctx) {
		if err != nil {
			break // ctx has ended, or the Conn was closed
		}
		if err := charge(ctx, e.Body); err != nil {
			_ = e.Retry(err)
			continue
		}
		_ = e.Ack()
	}
	if err := payments.Close(context.WithoutCancel(ctx)); err != nil {
		log.Fatal(err)
	}
}

func ExampleConsumer_Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()

	var cut *consumer.DrainError
	if err := payments.Close(ctx); errors.As(err, &cut) {
		log.Printf("%d messages were cut short", cut.Unfinished)
	} else if err != nil {
		log.Print(err)
	}
}

// A readiness probe.
func ExampleConsumer_Status() {
	http.HandleFunc("/ready", func(w http.ResponseWriter, _ *http.Request) {
		if s := payments.Status(); s.State != consumer.Subscribed {
			http.Error(w, fmt.Sprintf("%v: %v", s.State, s.Err), http.StatusServiceUnavailable)
		}
	})
}
