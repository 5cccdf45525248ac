package ackqtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
)

func ExampleBroker_Names() {
	ctx := context.Background()
	b := ackqtest.NewBroker()
	defer b.Close()
	conn, err := broker.Dial(ctx, b.URL)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = conn.Close() }()
	if err := conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}); err != nil {
		log.Panic(err)
	}

	queues, _, _ := b.Names()
	fmt.Println(queues)
	// Output: [payments payments.dlq]
}
