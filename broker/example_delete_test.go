package broker_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/broker"
)

func ExampleConn_DeleteQueue() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))
	send(ctx, conn, "", "payments", "order 42")

	err := conn.DeleteQueue(ctx, "payments", broker.DeleteQueueOptions{})
	fmt.Println("refused:", errors.Is(err, broker.ErrNotEmpty))

	check(conn.DeleteQueue(ctx, "payments", broker.DeleteQueueOptions{Force: true}))
	_, err = conn.Inspect(ctx, "payments.dlq")
	fmt.Println("payments.dlq is gone too:", errors.Is(err, broker.ErrNotFound))
	// Output:
	// refused: true
	// payments.dlq is gone too: true
}

func ExampleConn_DeleteExchange() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclareExchange(ctx, "orders", broker.ExchangeOptions{}))
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "orders"}}}))

	err := conn.DeleteExchange(ctx, "orders", broker.DeleteExchangeOptions{})
	fmt.Println("in use:", errors.Is(err, broker.ErrInUse))

	check(conn.DeleteQueue(ctx, "payments", broker.DeleteQueueOptions{}))
	fmt.Println(conn.DeleteExchange(ctx, "orders", broker.DeleteExchangeOptions{}))
	// Output:
	// in use: true
	// <nil>
}

// An exchange that is made for someone else is theirs to delete.
func ExampleConn_ForgetExchange() {
	ctx, b, conn, stop := start()
	defer stop()
	check(conn.DeclareExchange(ctx, "tenant-7", broker.ExchangeOptions{}))
	conn.ForgetExchange("tenant-7")

	owner, err := broker.Dial(ctx, b.URL)
	check(err)
	check(owner.DeleteExchange(ctx, "tenant-7", broker.DeleteExchangeOptions{}))
	check(owner.Close())

	b.DropConnections()
	for conn.Status().Reconnects == 0 {
		time.Sleep(time.Millisecond)
	}
	err = conn.DeclareQueue(ctx, "audit", broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "tenant-7"}}})
	fmt.Println("there is nothing to bind to:", err != nil)
	// Output: there is nothing to bind to: true
}

// A queue that is made for someone else is theirs to delete.
func ExampleConn_ForgetQueue() {
	ctx, b, conn, stop := start()
	defer stop()
	check(conn.DeclareQueue(ctx, "tenant-7", broker.QueueOptions{}))
	conn.ForgetQueue("tenant-7")

	owner, err := broker.Dial(ctx, b.URL)
	check(err)
	check(owner.DeleteQueue(ctx, "tenant-7", broker.DeleteQueueOptions{}))
	check(owner.Close())

	b.DropConnections()
	for conn.Status().Reconnects == 0 {
		time.Sleep(time.Millisecond)
	}
	_, err = conn.Inspect(ctx, "tenant-7")
	fmt.Println("still deleted:", errors.Is(err, broker.ErrNotFound))
	// Output: still deleted: true
}
