package broker_test

import (
	"errors"
	"fmt"

	"github.com/ackq/ackq/broker"
)

func ExampleConn_Inspect() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))
	send(ctx, conn, "", "payments", "order 42", "order 43")

	info, err := conn.Inspect(ctx, "payments")
	check(err)
	fmt.Println(info.Ready, "ready,", info.Consumers, "consumers")

	_, err = conn.Inspect(ctx, "paymnets")
	fmt.Println(errors.Is(err, broker.ErrNotFound))
	// Output:
	// 2 ready, 0 consumers
	// true
}
