package ackqtest_test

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

var errDeclined = errors.New("card declined")

// charge is the handler under test.
func charge(_ context.Context, e *envelope.Envelope) error {
	switch string(e.Body) {
	case "stolen":
		return e.DeadLetter(errDeclined)
	case "bank is down":
		return errors.New("timeout")
	}
	return e.Ack()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	ctx := context.Background()
	b := ackqtest.NewBroker()
	defer b.Close()
	conn := must(broker.Dial(ctx, b.URL))
	defer conn.Close()

	payments := must(consumer.New(ctx, conn, consumer.Config{Queue: "payments"}))
	pub := must(publisher.New(ctx, conn, publisher.Config{}))
	for _, card := range []string{"good", "stolen"} {
		fmt.Println(pub.Publish(ctx, "payments", envelope.Message{Body: []byte(card)}))
	}
	go func() { _ = payments.Run(ctx, charge) }()
	fmt.Println(b.WaitIdle(ctx, "payments"), payments.Close(ctx))

	for _, m := range must(b.Messages("payments.dlq")) {
		fmt.Printf("%s: %s\n", m.Body, m.Error)
	}
	// Output:
	// <nil>
	// <nil>
	// <nil> <nil>
	// stolen: card declined
}

func ExampleRun() {
	r := ackqtest.Run(context.Background(), charge, envelope.Message{Body: []byte("stolen")})
	fmt.Println(r.Outcome, r.Cause)
	// Output: dead-lettered card declined
}

func ExampleDelivery() {
	for _, attempt := range []int{3, 5} {
		d := ackqtest.Delivery{Message: envelope.Message{Body: []byte("bank is down")}, Attempt: attempt}
		r := d.Run(context.Background(), charge)
		fmt.Println(r.Outcome, r.Delay, r.Cause)
	}
	// Output:
	// retried 4s timeout
	// dead-lettered 0s timeout
}

// Inside synctest.Test, the same code runs on virtual time.
func ExampleNewInMemoryBroker() {
	b := ackqtest.NewInMemoryBroker()
	defer b.Close()
	conn := must(broker.Dialer{NetDial: b.NetDial}.Dial(context.Background(), b.URL))
	defer conn.Close()
	fmt.Println(conn.Status().Connected)
	// Output: true
}

func ExampleBroker_NackPublishes() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	b := ackqtest.NewBroker()
	defer b.Close()
	conn := must(broker.Dial(ctx, b.URL))
	defer conn.Close()
	fmt.Println(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))

	b.NackPublishes(true)
	err := must(publisher.New(ctx, conn, publisher.Config{})).Publish(ctx, "payments", envelope.Message{})
	fmt.Println(errors.Is(err, publisher.ErrRefused))
	// Output:
	// <nil>
	// true
}

// From RabbitMQ 4.3 on, a quorum queue takes a message with no priority for one of 4.
func ExampleBroker_SetVersion() {
	ctx := context.Background()
	b := ackqtest.NewBroker()
	defer b.Close()
	b.SetVersion(ackqtest.RabbitMQ43)
	conn := must(broker.Dial(ctx, b.URL))
	defer conn.Close()
	fmt.Println(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))

	pub := must(publisher.New(ctx, conn, publisher.Config{}))
	for _, priority := range []uint8{0, 1, 5, 9} {
		_ = pub.Publish(ctx, "payments", envelope.Message{Priority: priority})
	}
	for _, m := range must(b.Messages("payments")) {
		fmt.Println(m.Priority)
	}
	// Output:
	// <nil>
	// 9
	// 5
	// 0
	// 1
}
