package brokerstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
)

func Example() {
	ctx := context.Background()
	store, err := brokerstore.Dial(ctx, "rabbitmq-stream://guest:guest@localhost:5552/")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()

	// The stream "orders" must exist.
	if err := store.Save(ctx, "billing", map[string]int64{"orders": 41}); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(store.Load(ctx, "billing", "orders"))
}

// A reader that keeps its positions elsewhere, or not at all, can still use a Store
// to learn of compressed batches.
func Example_inspector() {
	ctx := context.Background()
	conn, err := broker.Dial(ctx, "amqp://guest:guest@localhost:5672/")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	inspector, err := brokerstore.Dial(ctx, "rabbitmq-stream://guest:guest@localhost:5552/")
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = inspector.Close() }()

	orders, err := stream.New(ctx, conn, stream.Config{
		Stream:    "orders",
		Inspector: inspector,
		OnGap:     func(gap *stream.GapError) error { return gap }, // stop, and pass over nothing
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = orders.Close(ctx) }()
	for e, err := range orders.All(ctx) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(e.Offset, e.Ack())
	}
}
