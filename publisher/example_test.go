package publisher_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()

	ctx := context.Background()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))

	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "payments", envelope.Message{Body: []byte("order 42")}))
	check(pub.Close(ctx))
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Printf("%s\n", waiting[0].Body)
	// Output: order 42
}

func ExamplePublisher_Publish() {
	ctx, b, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	check(pub.Publish(ctx, "payments", envelope.Message{
		Body:        []byte(`{"order":42}`),
		ContentType: "application/json",
		Headers:     map[string]any{"shop": 7, "tags": []string{"gift"}},
	}))
	waiting, err := b.Messages("payments")
	check(err)
	m := waiting[0]
	fmt.Println(m.ContentType, string(m.Body))
	// Output: application/json {"order":42}
}

func ExamplePublisher_Publish_errors() {
	ctx, b, conn, stop := start()
	defer stop()
	b.NackPublishes(true) // as a full queue does
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	// Without a deadline, Publish waits out an outage however long it lasts.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	switch err := pub.Publish(ctx, "payments", envelope.Message{ID: "order-42"}); {
	case err == nil:
		fmt.Println("a queue has it")
	case errors.Is(err, publisher.ErrUnconfirmed):
		fmt.Println("it may have arrived: send it again with the same ID")
	case errors.Is(err, publisher.ErrRefused):
		fmt.Println("the broker would not take it")
	case errors.Is(err, publisher.ErrUnroutable):
		fmt.Println("no queue is bound for it")
	default: // ErrInvalid or ErrClosed
		fmt.Println("it was never sent:", err)
	}
	// Output: the broker would not take it
}

func ExamplePublisher_Send() {
	ctx, b, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	var receipts []*publisher.Receipt
	for i := range 1000 {
		r, err := pub.Send(ctx, "payments", envelope.Message{Body: fmt.Append(nil, i)})
		check(err)
		receipts = append(receipts, r)
	}
	for _, r := range receipts {
		if err := r.Wait(ctx); err != nil {
			fmt.Println(r.ID(), "failed:", err)
		}
	}
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Println(len(waiting), "arrived")
	// Output: 1000 arrived
}

func ExamplePublisher_Close() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	receipt, err := pub.Send(ctx, "payments", envelope.Message{Body: []byte("last")})
	check(err)

	// Close waits for outcomes. Only the Receipts say what they were.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	check(pub.Close(ctx))
	fmt.Println("outcome:", receipt.Wait(ctx))
	// Output: outcome: <nil>
}

func ExampleConfig_broadcast() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclareExchange(ctx, "prices", broker.ExchangeOptions{Type: broker.Fanout}))

	// It is no error that nobody listens.
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: "prices", AllowUnroutable: true})
	check(err)
	check(pub.Publish(ctx, "", envelope.Message{Body: []byte("19.99"), Transient: true}))
	fmt.Println("published")
	// Output: published
}
