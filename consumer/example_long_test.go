package consumer_test

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/envelope"
)

// A long job reports each step, and at a shutdown leaves the rest to the next process.
func ExampleConsumer_Run_longJob() {
	ctx, b, conn, stop := start()
	defer stop()
	c := newPayments(ctx, conn, "the yearly report")

	running, shutDown := context.WithCancel(ctx)
	defer shutDown()
	check(c.Run(running, func(_ context.Context, e *envelope.Envelope) error {
		for page := range 100 {
			select {
			case <-e.Draining():
				fmt.Println("saved", page, "pages")
				return e.Requeue()
			default:
			}
			if e.Progress(); page == 2 {
				shutDown() // in place of a signal
				<-e.Draining()
			}
		}
		return e.Ack()
	}))
	left, err := b.Messages("payments")
	check(err)
	fmt.Printf("in the queue: %s\n", left[0].Body)
	// Output:
	// saved 3 pages
	// in the queue: the yearly report
}

func ExampleConsumer_Backlog() {
	ctx, _, conn, stop := start()
	defer stop()
	c := newPayments(ctx, conn, "first", "second")

	backlog, err := c.Backlog(ctx)
	check(err)
	fmt.Println(backlog.Messages, "messages wait for", backlog.Workers, "worker") // Seconds is known once handlers have run
	check(c.Close(ctx))
	// Output: 2 messages wait for 1 worker
}
