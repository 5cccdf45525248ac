package service_test

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

// With RemoteControl, an operator can see and pause each of the names that Queues returns.
func Example_remoteControl() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	svc, err := service.New(ctx, service.Config{URLs: []string{b.URL}, RemoteControl: true})
	check(err)
	svc.Handle(consumer.Config{Queue: "payments"}, ack)
	svc.HandleStream(stream.Config{Stream: "orders"}, ack)
	svc.Go("hints", func(context.Context) error {
		for _, name := range svc.Queues() {
			fmt.Println("ackq pause", name)
		}
		stop() // in place of a signal
		return nil
	})
	check(svc.Run(ctx))
	// Output:
	// ackq pause payments
	// ackq pause orders@ungrouped
}
