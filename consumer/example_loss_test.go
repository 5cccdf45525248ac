package consumer_test

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A policy can delete a queue. The consumer declares it again, and says what happened.
func ExampleConsumer_Status_losses() {
	ctx, _, conn, stop := start()
	defer stop()
	payments := newPayments(ctx, conn)
	defer func() { check(payments.Close(ctx)) }()

	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error { // as a policy with "expires" would
		_, err := ch.QueueDelete("payments.dlq", false, false, false)
		return err
	}))
	send(ctx, conn, "", "payments", "visa")
	e, err := payments.Next(ctx)
	check(err)
	check(e.Ack())

	s := payments.Status()
	fmt.Println(s.Losses, s.LastLoss)
	// Output: 1 queue "payments.dlq" was deleted with any dead letters that it held; unless someone deleted it, the cause is a policy with "expires": run "ackq check"
}
