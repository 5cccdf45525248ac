package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

// benchPgx compares pgxstore with the same transaction and a hand-written insert into the same inbox.
func benchPgx(q *queue) {
	const noInbox, byHand, wrapped = "by hand, no inbox", "by hand", "pgxstore"
	db, remove := newBank(100_000)
	defer remove()
	pool := openPool(schemaOf(db))
	defer pool.Close()

	inTx := func(f func(context.Context, pgx.Tx, *envelope.Envelope) error) envelope.Handler {
		return func(ctx context.Context, e *envelope.Envelope) error {
			if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return f(ctx, tx, e) }); err != nil {
				return err
			}
			return e.Ack()
		}
	}
	plain := inTx(func(ctx context.Context, tx pgx.Tx, _ *envelope.Envelope) error { return move(ctx, tx.Exec) })
	withInbox := inTx(func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope) error {
		tag, err := tx.Exec(ctx, "INSERT INTO ackq_inbox VALUES ('bench', $1, $2) ON CONFLICT DO NOTHING", []byte(e.ID), time.Now().UnixMilli())
		if err != nil || tag.RowsAffected() == 0 {
			return cmp.Or(err, errors.New("a duplicate, which would make the figures wrong"))
		}
		return move(ctx, tx.Exec)
	})
	once := must(pgxstore.New(ctx, pool, transact.Config{})).Wrap(transact.Inbox{Name: "bench"}, func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope) error {
		if err := move(ctx, tx.Exec); err != nil {
			return err
		}
		return e.Ack()
	})
	r := compare(q, []client{{noInbox, 6, viaHandler(plain)}, {byHand, 6, viaHandler(withInbox)}, {wrapped, 6, viaHandler(once)}}, func(n int) { q.fill(n, bodySize) })
	report("pgxstore over by hand", r[wrapped].rate.dividedBy(r[byHand].rate), ">= 0.9")
	report("pgxstore over no inbox", r[wrapped].rate.dividedBy(r[noInbox].rate), "none")
}

func openPool(schema string) *pgxpool.Pool {
	cfg := must(pgxpool.ParseConfig(*postgresURL))
	cfg.ConnConfig.RuntimeParams["search_path"], cfg.MaxConns = schema, workers+1
	return must(pgxpool.NewWithConfig(ctx, cfg))
}
