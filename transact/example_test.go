package transact_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// start opens an empty database, and connects to a new embedded broker.
func start() (ctx context.Context, db *sql.DB, store *transact.Store, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	db.SetMaxOpenConns(1)
	check(transact.Migrate(ctx, db))
	store, err = transact.New(ctx, db, transact.Config{})
	check(err)
	b := ackqtest.NewBroker()
	conn, err = broker.Dial(ctx, b.URL)
	check(err)
	return ctx, db, store, conn, func() { cancel(); _ = conn.Close(); b.Close(); check(db.Close()) }
}

// enqueue commits one message to the outbox.
func enqueue(ctx context.Context, db *sql.DB, store *transact.Store, out transact.Outgoing) {
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(store.Enqueue(ctx, tx, out))
	check(tx.Commit())
}

func ExampleStore_Wrap() {
	ctx, db, store, _, stop := start()
	defer stop()
	_, err := db.ExecContext(ctx, "CREATE TABLE deposits (cents integer)")
	check(err)

	type deposit struct{ Cents int }
	handler := store.Wrap(transact.Inbox{}, transact.JSON(func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, d deposit) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO deposits VALUES ($1)", d.Cents); err != nil {
			return err
		}
		return e.Ack() // commits, and then acks
	}))

	for range 2 { // the same message, twice
		fmt.Println(ackqtest.Run(ctx, handler, envelope.Message{ID: "d-1", Body: []byte(`{"Cents": 500}`)}).Outcome)
	}
	var balance int
	check(db.QueryRowContext(ctx, "SELECT sum(cents) FROM deposits").Scan(&balance))
	fmt.Println(balance)
	// Output:
	// acked
	// acked
	// 500
}

func ExampleStore_Enqueue() {
	ctx, db, store, conn, stop := start()
	defer stop()
	mail, err := consumer.New(ctx, conn, consumer.Config{Queue: "mail"})
	check(err)
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()

	for body, end := range map[string]func(*sql.Tx) error{"never sent": (*sql.Tx).Rollback, "welcome": (*sql.Tx).Commit} {
		tx, err := db.BeginTx(ctx, nil)
		check(err)
		check(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", Message: envelope.Message{Body: []byte(body)}}))
		check(end(tx))
	}
	e, err := mail.Next(ctx)
	check(err)
	fmt.Printf("%s\n", e.Body)
	check(e.Ack())
	// Output: welcome
}

func ExampleStore_Undeliverable() {
	ctx, db, store, conn, stop := start()
	defer stop()
	enqueue(ctx, db, store, transact.Outgoing{RoutingKey: "mial"})
	relaying, done := context.WithCancel(ctx)
	check(store.Relay(relaying, conn, transact.RelayConfig{OnUndeliverable: func(*transact.Undeliverable) { done() }}))

	for m, err := range store.Undeliverable(ctx) {
		check(err)
		discarded, err := store.Discard(ctx, m.Seq)
		check(err)
		fmt.Println(m.RoutingKey, m.Attempts, discarded)
	}
	// Output: mial 1 true
}

func ExampleStore_Retry() {
	ctx, db, store, conn, stop := start()
	defer stop()
	enqueue(ctx, db, store, transact.Outgoing{RoutingKey: "mail"}) // no such queue exists yet
	var seq int64
	relaying, done := context.WithCancel(ctx)
	check(store.Relay(relaying, conn, transact.RelayConfig{OnUndeliverable: func(m *transact.Undeliverable) { seq = m.Seq; done() }}))

	mail, err := consumer.New(ctx, conn, consumer.Config{Queue: "mail"})
	check(err)
	fmt.Println(store.Retry(ctx, seq))
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()
	e, err := mail.Next(ctx)
	check(err)
	fmt.Println("it has arrived in", e.Queue)
	check(e.Ack())
	// Output:
	// true <nil>
	// it has arrived in mail
}

func ExampleStore_Backlog() {
	ctx, db, store, _, stop := start()
	defer stop()
	enqueue(ctx, db, store, transact.Outgoing{RoutingKey: "mail"})
	enqueue(ctx, db, store, transact.Outgoing{RoutingKey: "mail", NotBefore: time.Now().Add(time.Hour)})

	b, err := store.Backlog(ctx)
	check(err)
	fmt.Println(b.Messages, "to send now,", b.Scheduled, "later,", b.Undeliverable, "set aside")
	// Output: 1 to send now, 1 later, 0 set aside
}

func ExampleStore_Offsets() {
	ctx, _, store, conn, stop := start()
	defer stop()
	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "orders"})
	check(err)
	check(pub.Publish(ctx, "", envelope.Message{}))

	orders, err := stream.New(ctx, conn, stream.Config{Stream: "orders", Group: "billing", Store: store.Offsets()})
	check(err)
	reading, done := context.WithCancel(ctx)
	check(orders.Run(reading, store.Wrap(transact.Inbox{}, func(_ context.Context, _ *sql.Tx, e *envelope.Envelope) error {
		done()
		return e.Ack() // the position is in the transaction too
	})))
	fmt.Println(store.Offsets().Load(ctx, "billing", "orders"))
	// Output: 0 true <nil>
}

func ExampleSchema() {
	first, _, _ := strings.Cut(transact.Schema(transact.PostgreSQL), "\n")
	fmt.Println(first)
	// Output: CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY);
}

// With MySQL or MariaDB, import github.com/go-sql-driver/mysql and pass the result of sql.Open("mysql", dsn)
// to Migrate and New. Only your own migration tool needs to name the dialect.
func ExampleSchema_mySQL() {
	first, _, _ := strings.Cut(transact.Schema(transact.MySQL), "\n")
	fmt.Println(first)
	// Output: CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
}

func ExampleOutgoing_partitions() {
	ctx, db, store, conn, stop := start()
	defer stop()
	orders, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", Partitions: 4})
	check(err)
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(store.Enqueue(ctx, tx, transact.Outgoing{Exchange: "orders", Partitions: 4, RoutingKey: "customer-7"}))
	check(tx.Commit())

	e, err := orders.Next(ctx)
	check(err)
	fmt.Println(e.Queue, e.RoutingKey)
	check(e.Ack())
	// Output: orders customer-7
}
