// Oldworker is the campaign's worker as the last release lets one write it. The campaign builds it
// against that release, for a rolling upgrade. It has no partitioned queue, and reads the stream over AMQP.
package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the campaign is gone")
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := work.ReadSettings()
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Heartbeat: work.Heartbeat}.Dial(ctx, s.URLs...)
	if err != nil {
		return err
	}
	defer conn.Close()
	positions, err := brokerstore.Dial(ctx, s.StreamURLs...)
	if err != nil {
		return err
	}
	defer func() { _ = positions.Close() }()
	db, err := sql.Open("pgx", s.Database)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(8)
	store, err := transact.New(ctx, db, transact.Config{})
	if err != nil {
		return err
	}
	inTx := store.Wrap(transact.Inbox{}, func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		return s.HandleInTx(work.Tx{
			QueryInt: func(query string, args ...any) (n int, err error) {
				err = tx.QueryRowContext(ctx, query, args...).Scan(&n)
				return n, err
			},
			Enqueue: func(out transact.Outgoing) error { return store.Enqueue(ctx, tx, out) },
		}, e)
	})

	parts, ctx := errgroup.WithContext(ctx)
	for queue, handler := range map[work.Lane]envelope.Handler{
		work.Plain: s.Handle, work.Keyed: s.Handle, work.Later: s.Handle, work.Payments: inTx, work.Receipts: inTx, work.Batch: nil,
	} {
		parts.Go(func() error {
			c, err := consumer.New(ctx, conn, work.Queue(string(queue)))
			if err != nil {
				return err
			} else if queue == work.Batch {
				return c.RunBatch(ctx, s.HandleBatch)
			}
			return c.Run(ctx, handler)
		})
	}
	parts.Go(func() error {
		events, err := stream.New(ctx, conn, work.Stream(positions))
		if err != nil {
			return err
		}
		return events.RunBatch(ctx, s.HandleBatch)
	})
	parts.Go(func() error { return store.Relay(ctx, conn, transact.RelayConfig{}) })
	return parts.Wait()
}
