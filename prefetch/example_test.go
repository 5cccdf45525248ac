package prefetch_test

import (
	"fmt"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/prefetch"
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
