package native_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// connect needs a RabbitMQ with the rabbitmq_stream plugin.
func connect(ctx context.Context) (conn *broker.Conn, fast *native.Transport, disconnect func()) {
	conn, err := broker.Dial(ctx, "amqp://localhost")
	check(err)
	fast, err = native.Dial(ctx, "rabbitmq-stream://localhost")
	check(err)
	return conn, fast, func() { _, _ = fast.Close(), conn.Close() }
}

func Example() {
	ctx := context.Background()
	conn, fast, disconnect := connect(ctx)
	defer disconnect()

	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "events", Transport: fast})
	check(err)
	check(pub.Publish(ctx, "ann", envelope.Message{Body: []byte("signed up")}))
	check(pub.Close(ctx))

	events, err := stream.New(ctx, conn, stream.Config{Stream: "events", Transport: fast})
	check(err)
	check(events.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		if fmt.Println(e.RoutingKey, string(e.Body)); events.Status().Lag != nil {
			fmt.Println(events.Status().Lag.Messages, "to go")
		}
		return e.Ack()
	}))
}

// However often this program runs, the stream gets each line once.
func Example_deduplication() {
	ctx := context.Background()
	conn, fast, disconnect := connect(ctx)
	defer disconnect()

	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "ledger", Transport: fast, Producer: "import"})
	check(err)
	for i, line := range []string{"open", "deposit 10", "close"} {
		_, err := pub.SendSequence(ctx, int64(i+1), "", envelope.Message{Body: []byte(line)})
		check(err)
	}
	check(pub.Flush(ctx))
	check(pub.Close(ctx))
}

func Example_filter() {
	ctx := context.Background()
	conn, fast, disconnect := connect(ctx)
	defer disconnect()

	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "visits", Transport: fast})
	check(err)
	for _, region := range []string{"us", "eu"} {
		check(pub.Publish(ctx, "", envelope.Message{Headers: map[string]any{stream.FilterHeader: region}}))
	}
	check(pub.Close(ctx))

	europe, err := stream.New(ctx, conn, stream.Config{Stream: "visits", Transport: fast, Filter: stream.Filter{Values: []string{"eu"}}})
	check(err)
	e, err := europe.Next(ctx)
	check(err)
	fmt.Println(e.Headers[stream.FilterHeader], e.Ack())
	check(europe.Close(ctx))
}
