package dlx_test

import (
	"fmt"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

func ExampleQueue_ReplayEdited() {
	ctx, b, conn, stop := start()
	defer stop()
	park(ctx, b, conn, "payments", broker.QueueOptions{}, "timeout", "no currency")

	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments"})
	check(err)
	noCurrency := dlx.Filter{Match: func(l *dlx.Letter) bool { return l.Error == "no currency" }}
	n, err := dead.ReplayEdited(ctx, noCurrency, func(m *envelope.Message) error {
		m.Body = []byte(`{"currency":"EUR"}`)
		return nil
	})
	check(err)
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Printf("replayed %d: %s %s\n", n, waiting[0].ID, waiting[0].Body)

	// The original stays until it is purged.
	originals, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments", DeadLetterQueue: "payments.originals.dlq"})
	check(err)
	for l, err := range originals.Browse(ctx, dlx.Filter{}) {
		check(err)
		fmt.Printf("kept %s %q, which failed with %s\n", l.ID, l.Body, l.Error)
	}
	// Output:
	// replayed 1: payments-2 {"currency":"EUR"}
	// kept payments-2 "", which failed with no currency
}
