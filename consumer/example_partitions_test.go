package consumer_test

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// Every replica runs the same consumer. They share the 12 partitions, and each account stays in order.
func ExampleConfig_partitions() {
	ctx, _, conn, stop := start()
	defer stop()

	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: "orders", Partitions: 12})
	check(err)
	for _, step := range []string{"placed", "paid", "shipped"} {
		check(pub.Publish(ctx, "account-7", envelope.Message{Body: []byte(step)}))
	}
	check(pub.Close(ctx))

	orders, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", Partitions: 12, Workers: 8})
	check(err)
	running, done := context.WithCancel(ctx)
	check(orders.Run(running, func(_ context.Context, e *envelope.Envelope) error {
		if fmt.Println(e.RoutingKey, string(e.Body)); string(e.Body) == "shipped" {
			done()
		}
		return e.Ack()
	}))
	done()
	// Output:
	// account-7 placed
	// account-7 paid
	// account-7 shipped
}
