// Package gormshop is the recipe for GORM on transact. docs/sqlc-and-gorm.md quotes it.
package gormshop

import (
	"context"
	"database/sql"
	"encoding/json"

	"gorm.io/gorm"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// An Order is a row, and the body of a message in OrderQueue.
type Order struct {
	ID    string
	Cents int64
}

// An Invoice is a row, and the body of a message in InvoiceQueue.
type Invoice struct {
	ID      int64
	OrderID string
	Cents   int64
}

// A Shop takes orders and bills them.
type Shop struct {
	DB    *gorm.DB
	Store *transact.Store

	OrderQueue, InvoiceQueue string
}

// New returns a Shop on db, which must have the tables of Order and Invoice.
func New(ctx context.Context, db *gorm.DB, orderQueue, invoiceQueue string) (*Shop, error) {
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	if err := transact.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	store, err := transact.New(ctx, pool, transact.Config{})
	if err != nil {
		return nil, err
	}
	return &Shop{DB: db, Store: store, OrderQueue: orderQueue, InvoiceQueue: invoiceQueue}, nil
}

// Handler returns the handler for the consumer of OrderQueue.
func (s *Shop) Handler() envelope.Handler {
	return s.Store.Wrap(transact.Inbox{}, transact.JSON(s.Bill))
}

// Bill writes an order's invoice and sends it.
func (s *Shop) Bill(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, order Order) error {
	db := WithTx(ctx, s.DB, tx)
	invoice := Invoice{OrderID: order.ID, Cents: order.Cents}
	if err := db.Create(&invoice).Error; err != nil {
		return err
	}
	if err := s.send(ctx, db, s.InvoiceQueue, invoice); err != nil {
		return err
	}
	return e.Ack() // commits, and then acks
}

// PlaceOrder writes an order and sends it, or does neither.
func (s *Shop) PlaceOrder(ctx context.Context, id string, cents int64) error {
	return s.DB.WithContext(ctx).Transaction(func(db *gorm.DB) error {
		order := Order{ID: id, Cents: cents}
		if err := db.Create(&order).Error; err != nil {
			return err
		}
		return s.send(ctx, db, s.OrderQueue, order)
	})
}

func (s *Shop) send(ctx context.Context, db *gorm.DB, queue string, v any) error {
	tx, err := SQLTx(db)
	if err != nil {
		return err
	}
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Store.Enqueue(ctx, tx, transact.Outgoing{Message: envelope.Message{Body: body}, RoutingKey: queue})
}
