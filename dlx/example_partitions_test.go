package dlx_test

import (
	"errors"
	"fmt"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// All partitions of a queue have their letters under its name.
func Example_partitions() {
	ctx, b, conn, stop := start()
	defer stop()
	orders, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", Partitions: 4})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: "orders", Partitions: 4})
	check(err)
	check(pub.Publish(ctx, "customer-7", envelope.Message{}))
	e, err := orders.Next(ctx)
	check(err)
	check(e.DeadLetter(errors.New("out of stock")))
	check(b.WaitIdle(ctx, "orders"))

	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "orders"})
	check(err)
	for l, err := range dead.Browse(ctx, dlx.Filter{}) {
		check(err)
		fmt.Println(l.Queue, l.RoutingKey, l.Error)
	}
	fmt.Println(dead.Replay(ctx, dlx.Filter{}))
	// Output:
	// orders customer-7 out of stock
	// 1 <nil>
}
