// Worker publishes a few orders, handles them with ackq's default settings, and
// prints what became of each.
//
//	go run ./examples/worker    # on the embedded broker
//	go run ./examples/worker -url amqp://guest:guest@localhost:5672/
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

var orders = []string{"good", "good", "flaky", "good", "bad", "good", "flaky", "good", "bad", "good"}

// handle gives one order its verdict.
func handle(e *envelope.Envelope) error {
	switch kind := string(e.Body); {
	case kind == "bad":
		return e.DeadLetter(errors.New("card declined"))
	case kind == "flaky" && e.Attempt == 1:
		return e.Retry(errors.New("bank timed out")) // the broker holds it for a second
	}
	return e.Ack()
}

func main() {
	url := flag.String("url", "", "the broker's `URL`; without one it starts the embedded broker")
	flag.Parse()
	if err := run(*url); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	if url == "" {
		b := ackqtest.NewBroker()
		defer b.Close()
		url = b.URL
		fmt.Fprintln(os.Stderr, "using the embedded broker, which keeps nothing on disk; pass -url for RabbitMQ")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // or Dial would wait for a broker forever
	defer cancel()

	conn, err := broker.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	queue := "ackq-example-" + uuid.NewString()[:8]

	// This declares the queue, and the dead-letter queue behind it.
	worker, err := consumer.New(ctx, conn, consumer.Config{Queue: queue})
	if err != nil {
		return err
	}
	defer cleanUp(conn, queue)

	if err := publish(ctx, conn, queue); err != nil {
		return err
	}
	if err := work(ctx, worker); err != nil {
		return err
	}
	return showDeadLetters(ctx, conn, queue)
}

func publish(ctx context.Context, conn *broker.Conn, queue string) error {
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	if err != nil {
		return err
	}
	for i, kind := range orders {
		m := envelope.Message{ID: fmt.Sprintf("order-%02d", i+1), Body: []byte(kind)}
		if err := pub.Publish(ctx, queue, m); err != nil {
			return err
		}
	}
	fmt.Println("published", len(orders), "orders")
	return pub.Close(ctx)
}

// work runs until each order is acked or dead-lettered. A real worker would run
// until a signal ends its context.
func work(ctx context.Context, worker *consumer.Consumer) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	count := map[envelope.Outcome]int{} // one handler runs at a time by default

	err := worker.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
		if err := handle(e); err != nil {
			return err
		}
		outcome := e.Verdict().Outcome
		fmt.Printf("%s attempt %d: %v\n", e.ID, e.Attempt, outcome)
		count[outcome]++
		if count[envelope.Acked]+count[envelope.DeadLettered] == len(orders) {
			done()
		}
		return e.Commit(ctx) // optional: waiting for the broker keeps the output in order
	})
	fmt.Printf("%d acked, %d retried, %d dead-lettered\n", count[envelope.Acked], count[envelope.Retried], count[envelope.DeadLettered])
	return err
}

func showDeadLetters(ctx context.Context, conn *broker.Conn, queue string) error {
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: queue})
	if err != nil {
		return err
	}
	for letter, err := range dead.Browse(ctx, dlx.Filter{}) {
		if err != nil {
			return err
		}
		fmt.Printf("in the dead-letter queue: %s (%s)\n", letter.ID, letter.Error)
	}
	return nil
}
