package dlx_test

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
)

func ExampleFilter_allowHeaderLoss() {
	ctx, b, conn, stop := start()
	defer stop()

	// A letter from another producer, with a header that amqp091-go cannot read.
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))
	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		headers := amqp.Table{"tenant": "acme", "path": make([]any, 9000)}
		return ch.PublishWithContext(ctx, "", "payments.dlq", false, false, amqp.Publishing{Headers: headers})
	}))
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments"})
	check(err)
	for l, err := range dead.Browse(ctx, dlx.Filter{}) {
		check(err)
		fmt.Println(l.Error)
	}

	n, err := dead.Replay(ctx, dlx.Filter{})
	fmt.Println("replayed", n, "and left it:", errors.Is(err, dlx.ErrUnreadable))

	n, err = dead.Replay(ctx, dlx.Filter{AllowHeaderLoss: true})
	check(err)
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Println("replayed", n, "with", waiting[0].Headers)
	// Output:
	// unreadable headers: "path" has more than 8192 entries (1 of 2 left out)
	// replayed 0 and left it: true
	// replayed 1 with map[tenant:acme]
}
