// Package sqlcshop is the recipe for sqlc on pgxstore. docs/sqlc-and-gorm.md quotes it.
package sqlcshop

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/recipes/sqlcshop/db"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

// A Shop takes orders and bills them.
type Shop struct {
	Pool    *pgxpool.Pool
	Queries *db.Queries
	Store   *pgxstore.Store

	OrderQueue, InvoiceQueue string
}

// New returns a Shop on pool, which must have the tables of schema.sql.
func New(ctx context.Context, pool *pgxpool.Pool, orderQueue, invoiceQueue string) (*Shop, error) {
	if err := pgxstore.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	store, err := pgxstore.New(ctx, pool, transact.Config{})
	if err != nil {
		return nil, err
	}
	return &Shop{Pool: pool, Queries: db.New(pool), Store: store, OrderQueue: orderQueue, InvoiceQueue: invoiceQueue}, nil
}

// Handler returns the handler for the consumer of OrderQueue.
func (s *Shop) Handler() envelope.Handler {
	return s.Store.Wrap(transact.Inbox{}, pgxstore.JSON(s.Bill))
}

// Bill writes an order's invoice and sends it.
func (s *Shop) Bill(ctx context.Context, tx pgx.Tx, e *envelope.Envelope, order db.Order) error {
	invoice, err := s.Queries.WithTx(tx).CreateInvoice(ctx, db.CreateInvoiceParams{OrderID: order.ID, Cents: order.Cents})
	if err != nil {
		return err
	}
	if err := s.send(ctx, tx, s.InvoiceQueue, invoice); err != nil {
		return err
	}
	return e.Ack() // commits, and then acks
}

// PlaceOrder writes an order and sends it, or does neither.
func (s *Shop) PlaceOrder(ctx context.Context, id string, cents int64) error {
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		order, err := s.Queries.WithTx(tx).CreateOrder(ctx, db.CreateOrderParams{ID: id, Cents: cents})
		if err != nil {
			return err
		}
		return s.send(ctx, tx, s.OrderQueue, order)
	})
}

func (s *Shop) send(ctx context.Context, tx pgx.Tx, queue string, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Store.Enqueue(ctx, tx, transact.Outgoing{Message: envelope.Message{Body: body}, RoutingKey: queue})
}
