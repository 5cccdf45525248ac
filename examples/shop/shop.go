package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact"
)

type order struct {
	ID, Email string
	Items     int
}

type shop struct {
	db    *sql.DB
	store *transact.Store
}

func openShop(ctx context.Context, db *sql.DB) (*shop, error) {
	if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, exported integer NOT NULL DEFAULT 0)"); err != nil {
		return nil, err
	}
	if err := transact.Migrate(ctx, db); err != nil {
		return nil, err
	}
	store, err := transact.New(ctx, db, transact.Config{})
	return &shop{db, store}, err
}

// placeOrder saves the order and queues its messages, all or nothing.
func (s *shop) placeOrder(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, o order) error {
	if o.ID == "" {
		return e.DeadLetter(errors.New("the order has no ID"))
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES ($1)", o.ID); err != nil {
		return err
	}
	m, err := publisher.JSON(o)
	if err != nil {
		return err
	}
	confirmation := m
	confirmation.Type = "confirmation"
	for _, out := range []transact.Outgoing{{Message: confirmation, RoutingKey: "email"}, {Message: m, RoutingKey: "exports"}} {
		if err := s.store.Enqueue(ctx, tx, out); err != nil {
			return err
		}
	}
	return e.Ack()
}

func sendConfirmation(ctx context.Context, e *envelope.Envelope, o order) error {
	slog.InfoContext(ctx, "sent a confirmation", "order", o.ID)
	return e.Ack()
}

func sendShipped(ctx context.Context, e *envelope.Envelope, parcel struct{ Order, Tracking string }) error {
	slog.InfoContext(ctx, "sent a tracking number", "order", parcel.Order, "tracking", parcel.Tracking)
	return e.Ack()
}

// export is a long job. It saves each step, so the next process goes on where a shutdown has stopped it.
func (s *shop) export(ctx context.Context, e *envelope.Envelope, o order) error {
	var done int
	if err := s.db.QueryRowContext(ctx, "SELECT exported FROM orders WHERE id = $1", o.ID).Scan(&done); err != nil {
		return err
	}
	for ; done < o.Items; done++ {
		select {
		case <-e.Draining():
			slog.InfoContext(ctx, "left an export to the next process", "order", o.ID, "done", done)
			return e.Requeue()
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(100 * time.Millisecond): // in place of the work on one item
		}
		if _, err := s.db.ExecContext(ctx, "UPDATE orders SET exported = $1 WHERE id = $2", done+1, o.ID); err != nil {
			return err
		}
		e.Progress()
	}
	slog.InfoContext(ctx, "exported", "order", o.ID, "items", done)
	return e.Ack()
}
