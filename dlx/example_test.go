package dlx_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()

	ctx := context.Background()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()

	// A consumer gives up on a message.
	payments, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments"})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "payments", envelope.Message{ID: "order-42"}))
	e, err := payments.Next(ctx)
	check(err)
	check(e.DeadLetter(errors.New("gateway is down")))
	check(payments.Close(ctx))

	// Once the cause is fixed, it goes back.
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments"})
	check(err)
	n, err := dead.Replay(ctx, dlx.Filter{})
	check(err)
	fmt.Println("replayed", n)
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Println(waiting[0].ID, "waits again")
	// Output:
	// replayed 1
	// order-42 waits again
}

func ExampleQueue_Len() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	n, err := dead.Len(ctx)
	check(err)
	fmt.Println(n, "letters wait")
	// Output: 2 letters wait
}

func ExampleQueue_Count() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	n, err := dead.Count(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { return l.Reason == dlx.Failed }})
	check(err)
	fmt.Println(n, "failed in a handler")
	// Output: 2 failed in a handler
}

func ExampleQueue_Browse() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	for l, err := range dead.Browse(ctx, dlx.Filter{Limit: 20}) {
		check(err)
		fmt.Printf("%q %s on attempt %d: %q\n", l.ID, l.Reason, l.Attempts, l.Error)
	}
	// Output:
	// "payments-1" failed on attempt 1: "timeout"
	// "payments-2" failed on attempt 1: "card declined"
}

func ExampleQueue_Replay() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	n, err := dead.Replay(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { return strings.Contains(l.Error, "timeout") }})
	fmt.Println("replayed", n, "error", err) // n holds even with an error
	// Output: replayed 1 error <nil>
}

// Match runs on the caller's goroutine, so waiting in it sets the rate.
func ExampleQueue_Replay_paced() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	tick := time.NewTicker(time.Second / 50)
	defer tick.Stop()
	n, err := dead.Replay(ctx, dlx.Filter{Match: func(*dlx.Letter) bool {
		<-tick.C
		return true
	}})
	check(err)
	fmt.Println("replayed", n)
	// Output: replayed 2
}

func ExampleQueue_Purge() {
	ctx, dead, stop := deadPayments("timeout", "card declined")
	defer stop()

	cutoff := time.Now().AddDate(0, 0, -30)
	n, err := dead.Purge(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool {
		old := !l.FailedAt.IsZero() && l.FailedAt.Before(cutoff)
		return old || l.Error == "card declined"
	}})
	check(err)
	fmt.Println("purged", n)
	// Output: purged 1
}

// Several queues can share a dead-letter queue. Each letter goes back to its own.
func ExampleNew_shared() {
	ctx, b, conn, stop := start()
	defer stop()

	check(conn.DeclareExchange(ctx, "dead", broker.ExchangeOptions{Type: broker.Fanout}))
	check(conn.DeclareQueue(ctx, "graveyard", broker.QueueOptions{
		NoDeadLetter: true,
		Bindings:     []broker.Binding{{Exchange: "dead"}},
	}))
	shared := broker.QueueOptions{DeadLetterExchange: "dead"}
	park(ctx, b, conn, "payments", shared, "timeout")
	park(ctx, b, conn, "refunds", shared, "timeout")

	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments", DeadLetterQueue: "graveyard"})
	check(err)
	n, err := dead.Replay(ctx, dlx.Filter{AllQueues: true}) // without it, only those of payments
	check(err)
	fmt.Println("replayed", n)
	payments, err := b.Messages("payments")
	check(err)
	refunds, err := b.Messages("refunds")
	check(err)
	fmt.Println(payments[0].ID, refunds[0].ID)
	// Output:
	// replayed 2
	// payments-1 refunds-1
}
