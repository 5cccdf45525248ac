package prefetch_test

import (
	"fmt"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
)

// Jobs that take minutes should wait in the queue, where any consumer can take
// them and the broker's ack timeout is not running.
func ExampleFixed() {
	ctx, conn, stop := start()
	defer stop()

	renders, err := consumer.New(ctx, conn, consumer.Config{
		Queue:    "renders",
		Workers:  4,
		Prefetch: prefetch.Fixed(4),
	})
	check(err)
	fmt.Println("it holds at most", renders.Status().Window)
	check(renders.Close(ctx))
	// Output: it holds at most 4
}

// The default adapts too. Give bounds to keep a floor, or to cap what a crash repeats.
func ExampleAdaptive() {
	ctx, conn, stop := start()
	defer stop()

	events, err := consumer.New(ctx, conn, consumer.Config{Queue: "events", Prefetch: prefetch.Adaptive(10, 50)})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "events", envelope.Message{}))

	e, err := events.Next(ctx)
	check(err)
	fmt.Println("for now it holds at most", events.Status().Window)
	check(e.Ack())
	check(events.Close(ctx))
	// Output: for now it holds at most 50
}
