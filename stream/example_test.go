package stream_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// start connects to a new embedded broker, and appends a message for each key to "orders".
func start(opts stream.Options, keys ...string) (ctx context.Context, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	b := ackqtest.NewBroker()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "orders", Options: opts})
	check(err)
	for _, key := range keys {
		check(pub.Publish(ctx, key, envelope.Message{}))
	}
	check(pub.Close(ctx))
	return ctx, conn, func() { _ = conn.Close(); b.Close(); cancel() }
}

// show reads, prints and acks n messages.
func show(ctx context.Context, r *stream.Reader, n int) {
	for range n {
		e, err := r.Next(ctx)
		check(err)
		fmt.Println(e.Stream, e.Offset, e.RoutingKey)
		check(e.Ack())
	}
}

func ExampleReader_Run() {
	ctx, conn, stop := start(stream.Options{MaxAge: 7 * 24 * time.Hour}, "ann", "bob")
	defer stop()

	orders, err := stream.New(ctx, conn, stream.Config{
		Stream: "orders",
		Key:    func(e *envelope.Envelope) string { return e.RoutingKey },
	})
	check(err)
	ctx, done := context.WithCancel(ctx)
	defer done()
	check(orders.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		if fmt.Println(e.Offset, e.RoutingKey); e.RoutingKey == "bob" {
			done()
		}
		return e.Ack()
	}))
	// Output:
	// 0 ann
	// 1 bob
}

// The next member of a group goes on where the last one stopped.
func ExampleConfig_group() {
	ctx, conn, stop := start(stream.Options{}, "ann", "bob", "cy")
	defer stop()
	dir, err := os.MkdirTemp("", "ackq")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	store, err := offset.OpenFile(filepath.Join(dir, "offsets.json")) // across machines, use brokerstore.Dial
	check(err)
	defer func() { check(store.Close()) }()
	for _, n := range []int{2, 1} {
		member, err := stream.New(ctx, conn, stream.Config{Stream: "orders", Group: "billing", Store: store})
		check(err)
		show(ctx, member, n)
		check(member.Close(ctx))
	}
	// Output:
	// orders 0 ann
	// orders 1 bob
	// orders 2 cy
}

func ExampleReader_Rewind() {
	ctx, conn, stop := start(stream.Options{}, "ann", "bob", "cy")
	defer stop()
	orders, err := stream.New(ctx, conn, stream.Config{Stream: "orders", From: stream.End()})
	check(err)
	defer func() { check(orders.Close(ctx)) }()

	check(orders.Rewind(ctx, stream.AtOffset(2)))
	show(ctx, orders, 1)
	check(orders.Seek(ctx, time.Now().Add(-time.Hour)))
	show(ctx, orders, 1)
	// Output:
	// orders 2 cy
	// orders 0 ann
}

func ExampleReader_Assign() {
	ctx, conn, stop := start(stream.Options{Partitions: 3}, "ann", "cy")
	defer stop()
	anns, cys := stream.Partition("ann", 3), stream.Partition("cy", 3)
	orders, err := stream.New(ctx, conn, stream.Config{Stream: "orders", Assign: []int{anns}})
	check(err)
	defer func() { check(orders.Close(ctx)) }()

	show(ctx, orders, 1)
	check(orders.Assign(ctx, cys))
	check(orders.Unassign(ctx, anns))
	show(ctx, orders, 1)
	fmt.Println(orders.Unassign(ctx, cys))
	// Output:
	// orders-2 0 ann
	// orders-1 0 cy
	// stream: a Reader needs at least one partition; close it instead
}

// A super stream that was made with binding keys has a partition for each.
func ExampleOptions_bindingKeys() {
	ctx, conn, stop := start(stream.Options{})
	defer stop()
	// As by: rabbitmq-streams add_super_stream invoices --binding-keys eu,us
	check(conn.DeclareExchange(ctx, "invoices", broker.ExchangeOptions{Type: broker.Direct}))
	for _, key := range []string{"eu", "us"} {
		check(stream.Declare(ctx, conn, "invoices-"+key, stream.Options{Bindings: []broker.Binding{{Exchange: "invoices", Key: key}}}))
	}

	regions := stream.Options{BindingKeys: []string{"eu", "us"}}
	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "invoices", Options: regions})
	check(err)
	check(pub.Publish(ctx, "us", envelope.Message{}))
	check(pub.Close(ctx))
	invoices, err := stream.New(ctx, conn, stream.Config{Stream: "invoices", Options: regions})
	check(err)
	show(ctx, invoices, 1)
	check(invoices.Close(ctx))
	// Output: invoices-us 0 us
}

// Send does not wait for the broker. One Flush waits for all the confirms.
func ExamplePublisher_Flush() {
	ctx, conn, stop := start(stream.Options{})
	defer stop()
	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "orders"})
	check(err)
	defer func() { check(pub.Close(ctx)) }()

	for _, key := range []string{"ann", "bob"} {
		_, err := pub.Send(ctx, key, envelope.Message{})
		check(err)
	}
	check(pub.Flush(ctx)) // nil means that the broker has both

	orders, err := stream.New(ctx, conn, stream.Config{Stream: "orders"})
	check(err)
	show(ctx, orders, 2)
	check(orders.Close(ctx))
	// Output:
	// orders 0 ann
	// orders 1 bob
}

// Validate needs no broker, so a program can check its settings before it connects.
func ExampleConfig_Validate() {
	cfg := stream.Config{Stream: "orders", BatchSize: 100, MaxAhead: 50}
	fmt.Println(cfg.Validate())
	cfg.MaxAhead = 1000
	fmt.Println(cfg.Validate())
	// Output:
	// stream: Config.MaxAhead is 50, which cannot hold a batch of 100; raise it
	// <nil>
}
