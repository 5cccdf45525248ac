// Payments moves money between accounts and sends a receipt for each transfer.
// Every transfer is published twice, and one fails after its writes, yet each
// happens once.
//
//	go run ./examples/payments    # on the embedded broker and a temporary SQLite file
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact"
)

type transfer struct {
	From, To string
	Cents    int
}

var transfers = []transfer{{"ann", "bob", 3000}, {"bob", "cy", 500}, {"cy", "ann", 1250}}

const tables = `
CREATE TABLE accounts (name text PRIMARY KEY, cents integer NOT NULL);
CREATE TABLE receipts (line text NOT NULL);
INSERT INTO accounts VALUES ('ann', 10000), ('bob', 10000), ('cy', 10000);`

type bank struct{ store *transact.Store }

// move changes both balances and queues the receipt, all or nothing.
func (b bank) move(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, t transfer) error {
	for name, cents := range map[string]int{t.From: -t.Cents, t.To: t.Cents} {
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET cents = cents + $1 WHERE name = $2", cents, name); err != nil {
			return err
		}
	}
	receipt := envelope.Message{Body: fmt.Appendf(nil, "%s: %s paid %s %d", e.ID, t.From, t.To, t.Cents)}
	if err := b.store.Enqueue(ctx, tx, transact.Outgoing{Message: receipt, RoutingKey: "receipts", Key: t.From}); err != nil {
		return err
	}
	if t.From == "bob" && e.Attempt == 1 {
		return errors.New("the fraud check timed out") // rolls back, and is retried
	}
	return e.Ack()
}

func saveReceipt(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
	if _, err := tx.ExecContext(ctx, "INSERT INTO receipts VALUES ($1)", string(e.Body)); err != nil {
		return err
	}
	return e.Ack()
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "ackq-payments")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	db, err := sql.Open("sqlite", filepath.Join(dir, "bank.db"))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	db.SetMaxOpenConns(1) // SQLite has one writer at a time
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return err
	}
	if err := transact.Migrate(ctx, db); err != nil {
		return err
	}
	store, err := transact.New(ctx, db, transact.Config{})
	if err != nil {
		return err
	}

	mq := ackqtest.NewBroker()
	defer mq.Close()
	conn, err := broker.Dial(ctx, mq.URL)
	if err != nil {
		return err
	}
	defer conn.Close()

	running, stop := context.WithCancel(ctx)
	defer stop()
	var workers errgroup.Group
	for queue, h := range map[string]transact.Handler{"transfers": transact.JSON(bank{store}.move), "receipts": saveReceipt} {
		c, err := consumer.New(ctx, conn, consumer.Config{Queue: queue, Workers: 4})
		if err != nil {
			return err
		}
		workers.Go(func() error { return c.Run(running, store.Wrap(transact.Inbox{}, h)) })
	}
	workers.Go(func() error { return store.Relay(running, conn, transact.RelayConfig{}) })

	// A real service would run until a signal ends its context.
	err = errors.Join(publishTwice(ctx, conn), mq.WaitIdle(ctx, "transfers"), awaitOutbox(ctx, db), mq.WaitIdle(ctx, "receipts"))
	stop()
	return errors.Join(err, workers.Wait(),
		show(ctx, db, "SELECT line FROM receipts ORDER BY 1"), show(ctx, db, "SELECT name || ' has ' || cents FROM accounts ORDER BY 1"))
}

func publishTwice(ctx context.Context, conn *broker.Conn) error {
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	if err != nil {
		return err
	}
	for i, t := range transfers {
		m, err := publisher.JSON(t)
		m.ID = fmt.Sprint("transfer-", i+1)
		if err := errors.Join(err, pub.Publish(ctx, "transfers", m), pub.Publish(ctx, "transfers", m)); err != nil {
			return err
		}
	}
	fmt.Println("published", len(transfers), "transfers, each twice")
	return pub.Close(ctx)
}

func awaitOutbox(ctx context.Context, db *sql.DB) error {
	for waiting := 0; ; time.Sleep(10 * time.Millisecond) {
		if err := db.QueryRowContext(ctx, "SELECT count(*) FROM ackq_outbox").Scan(&waiting); err != nil || waiting == 0 {
			return err
		}
	}
}

func show(ctx context.Context, db *sql.DB, query string) error {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for line := ""; rows.Next(); fmt.Println(line) {
		if err := rows.Scan(&line); err != nil {
			return err
		}
	}
	return rows.Err()
}
