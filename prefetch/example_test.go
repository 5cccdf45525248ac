package prefetch_test

import (
	"context"
	"log"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/prefetch"
)

var conn *broker.Conn // from broker.Dial

// Jobs that take minutes should wait in the queue, where any consumer can take
// them and the broker's ack timeout is not running.
func ExampleFixed() {
	renders, err := consumer.New(context.Background(), conn, consumer.Config{
		Queue:    "renders",
		Workers:  4,
		Prefetch: prefetch.Fixed(4),
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Println("it holds at most", renders.Status().Window)
}
