package recipes_test

import (
	"context"
	_ "embed"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/integration/recipes/sqlcshop"
	"github.com/ackq/ackq/integration/recipes/sqlcshop/db"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

//go:embed sqlcshop/schema.sql
var schema string

func TestSqlc(t *testing.T) {
	if !rig.Wanted(string(rig.PostgreSQL)) {
		t.Skip("ACKQ_TEST_DATABASES leaves out postgres")
	}
	t.Parallel()
	runScenarios(t, openSqlc)
}

func openSqlc(t *testing.T) recipe {
	b := newBed(t, rig.PostgreSQL)
	cfg, err := pgxpool.ParseConfig(b.dsn)
	must(t, err)
	cfg.MaxConns = workers + 1
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	must(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), schema)
	must(t, err)
	shop, err := sqlcshop.New(t.Context(), pool, b.orderQueue, b.invoiceQueue)
	must(t, err)
	b.relay(shop.Store)

	return recipe{bed: b, handler: shop.Handler(), placeOrder: shop.PlaceOrder, sendsTo: &shop.OrderQueue,
		billThen: func(f func() error) envelope.Handler {
			return shop.Store.Wrap(transact.Inbox{}, pgxstore.JSON(func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope, order db.Order) error {
				return errors.Join(shop.Bill(ctx, tx, e, order), f())
			}))
		},
	}
}
