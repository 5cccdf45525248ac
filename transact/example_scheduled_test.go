package transact_test

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/cron"
)

func ExampleOutgoing_notBefore() {
	ctx, db, store, conn, stop := start()
	defer stop()
	mail, err := consumer.New(ctx, conn, consumer.Config{Queue: "mail"})
	check(err)
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()

	due := time.Now().Add(200 * time.Millisecond)
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", NotBefore: due, Message: envelope.Message{Body: []byte("reminder")}}))
	check(tx.Commit())

	e, err := mail.Next(ctx)
	check(err)
	fmt.Printf("%s, early: %v\n", e.Body, time.Now().Before(due))
	check(e.Ack())
	// Output: reminder, early: false
}

func ExampleStore_Cancel() {
	ctx, db, store, _, stop := start()
	defer stop()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", NotBefore: time.Now().Add(72 * time.Hour), ScheduleKey: "unpaid/42"}))
	check(tx.Commit())

	// The order is paid. Pass the transaction that records this, or nil.
	fmt.Println(store.Cancel(ctx, nil, "unpaid/42"))
	fmt.Println(store.Cancel(ctx, nil, "unpaid/42"))
	// Output:
	// true <nil>
	// false <nil>
}

func ExampleStore_Reschedule() {
	ctx, db, store, _, stop := start()
	defer stop()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", NotBefore: time.Now().Add(time.Hour), ScheduleKey: "trial/7"}))
	check(tx.Commit())

	fmt.Println(store.Reschedule(ctx, nil, "trial/7", time.Now().AddDate(0, 0, 14)))
	// Output: true <nil>
}

func ExampleStore_Scheduled() {
	ctx, db, store, _, stop := start()
	defer stop()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	for key, wait := range map[string]time.Duration{"unpaid/42": 72 * time.Hour, "trial/7": time.Hour} {
		check(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", NotBefore: time.Now().Add(wait), ScheduleKey: key}))
	}
	check(tx.Commit())

	for m, err := range store.Scheduled(ctx, nil, "") {
		check(err)
		fmt.Println(m.ScheduleKey, time.Until(m.NotBefore).Round(time.Hour))
	}
	// Output:
	// trial/7 1h0m0s
	// unpaid/42 72h0m0s
}

func ExampleStore_Repeat() {
	ctx, _, store, conn, stop := start()
	defer stop()
	reports, err := consumer.New(ctx, conn, consumer.Config{Queue: "reports"})
	check(err)
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()

	eachSecond, err := cron.Parse("* * * * * *", "Europe/Berlin")
	check(err)
	go func() {
		check(store.Repeat(ctx, transact.Periodic{Name: "report", Schedule: eachSecond, Outgoing: transact.Outgoing{RoutingKey: "reports"}}))
	}()

	e, err := reports.Next(ctx)
	check(err)
	fmt.Println(e.ID == "report@"+e.Timestamp.UTC().Format(time.RFC3339))
	check(e.Ack())
	// Output: true
}
