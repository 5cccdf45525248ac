package broker_test

import (
	"fmt"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func ExampleConn_InspectPartitions() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: "orders", Partitions: 2})
	check(err)
	for _, key := range []string{"alice", "bob", "carol"} {
		check(pub.Publish(ctx, key, envelope.Message{}))
	}

	info, err := conn.InspectPartitions(ctx, "orders")
	check(err)
	for _, p := range info.Partitions {
		fmt.Printf("%s: %d ready, owner %q\n", p.Queue, p.Ready, p.Owner)
	}
	// Output:
	// orders-0: 1 ready, owner ""
	// orders-1: 2 ready, owner ""
}

func ExampleConn_CountPartitions() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclarePartitions(ctx, "orders", 2, broker.QueueOptions{}))
	fmt.Println(conn.CountPartitions(ctx, "orders"))

	// To change the count, stop the publishers, let the queue drain, and stop the consumers.
	check(conn.DeleteQueue(ctx, "orders", broker.DeleteQueueOptions{KeepDeadLetters: true}))
	check(conn.DeclarePartitions(ctx, "orders", 8, broker.QueueOptions{}))
	fmt.Println(conn.CountPartitions(ctx, "orders"))
	// Output:
	// 2 <nil>
	// 8 <nil>
}
