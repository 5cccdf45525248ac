package service_test

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

// Two queues on one pool of workers. One handler publishes to the other's queue.
func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	svc, err := service.New(ctx, service.Config{URLs: []string{b.URL}, Workers: 32})
	check(err)
	pub, err := svc.Publisher(ctx, publisher.Config{})
	check(err)

	svc.Handle(consumer.Config{Queue: "payments", Weight: 3}, envelope.JSON(func(ctx context.Context, e *envelope.Envelope, cents int) error {
		fmt.Println("charged", cents)
		if err := pub.Publish(ctx, "email", envelope.Message{Body: []byte("your receipt")}); err != nil {
			return err
		}
		return e.Ack()
	}))
	svc.Handle(consumer.Config{Queue: "email", Workers: 4}, func(_ context.Context, e *envelope.Envelope) error {
		fmt.Printf("sent %s\n", e.Body)
		stop() // in place of a signal
		return e.Ack()
	})
	svc.Go("first payment", func(ctx context.Context) error {
		return pub.Publish(ctx, "payments", envelope.Message{Body: []byte("500")})
	})
	check(svc.Run(ctx))
	// Output:
	// charged 500
	// sent your receipt
}

// A job that fails drains the rest, and Run returns its error.
func ExampleService_Go() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()
	ctx := context.Background()

	svc, err := service.New(ctx, service.Config{URLs: []string{b.URL}})
	check(err)
	svc.Handle(consumer.Config{Queue: "payments"}, ack)
	svc.Go("exchange rates", func(context.Context) error { return fmt.Errorf("the key has expired") })
	fmt.Println(svc.Run(ctx))
	// Output: service: job "exchange rates": the key has expired
}
