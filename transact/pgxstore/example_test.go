package pgxstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// open needs a PostgreSQL database at DATABASE_URL.
func open(ctx context.Context) (*pgxpool.Pool, *pgxstore.Store) {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	check(pgxstore.Migrate(ctx, pool))
	store, err := pgxstore.New(ctx, pool, transact.Config{})
	check(err)
	return pool, store
}

// A deposit that arrives twice is recorded once.
func Example() {
	ctx := context.Background()
	pool, store := open(ctx)
	defer pool.Close()
	_, err := pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS deposits (cents integer)")
	check(err)

	type deposit struct{ Cents int }
	handler := store.Wrap(transact.Inbox{}, pgxstore.JSON(func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope, d deposit) error {
		if _, err := tx.Exec(ctx, "INSERT INTO deposits VALUES ($1)", d.Cents); err != nil {
			return err
		}
		return e.Ack() // commits, and then acks
	}))

	for range 2 {
		fmt.Println(ackqtest.Run(ctx, handler, envelope.Message{ID: "d-1", Body: []byte(`{"Cents": 500}`)}).Outcome)
	}
	var balance int
	check(pool.QueryRow(ctx, "SELECT sum(cents) FROM deposits").Scan(&balance))
	fmt.Println(balance) // 500
}

// The commit wakes the relay, in this process or in another.
func ExampleStore_Enqueue() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	pool, store := open(ctx)
	defer pool.Close()
	b := ackqtest.NewBroker()
	defer b.Close()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	mail, err := consumer.New(ctx, conn, consumer.Config{Queue: "mail"})
	check(err)
	go func() { _ = store.Relay(ctx, conn, transact.RelayConfig{}) }()

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: "mail", Message: envelope.Message{Body: []byte("welcome")}})
	}))

	e, err := mail.Next(ctx)
	check(err)
	fmt.Printf("%s\n", e.Body) // welcome
	check(e.Ack())
}
