package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

const accounts = 10_000

// onPostgres returns a section that runs f on a queue of its own, if a database's URL was given.
func onPostgres(f func(q *queue)) func(kind string) {
	return func(kind string) {
		if *postgresURL == "" {
			fmt.Println("  skipped: give -postgres")
			return
		}
		q := newQueue(kind)
		defer q.remove()
		f(q)
	}
}

// benchTransact compares transact with the same transaction and no inbox.
func benchTransact(q *queue) {
	const byHand, small, large = "by hand", "transact, 100,000 rows", "transact, 1,000,000 rows"
	db, remove := newBank(100_000)
	defer remove()
	fullDB, remove := newBank(1_000_000)
	defer remove()

	plain := func(ctx context.Context, e *envelope.Envelope) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := move(ctx, tx.ExecContext); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		if err := tx.Commit(); err != nil {
			return err
		}
		return e.Ack()
	}
	once := func(db *sql.DB) envelope.Handler {
		return must(transact.New(ctx, db, transact.Config{})).Wrap(transact.Inbox{Name: "bench"}, func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
			if err := move(ctx, tx.ExecContext); err != nil {
				return err
			}
			return e.Ack()
		})
	}
	r := compare(q, []client{{byHand, 6, viaHandler(plain)}, {small, 6, viaHandler(once(db))}, {large, 6, viaHandler(once(fullDB))}}, func(n int) { q.fill(n, bodySize) })
	report("transact over by hand", r[small].rate.dividedBy(r[byHand].rate), ">= 0.7")
	report("1,000,000 rows over 100,000", r[large].rate.dividedBy(r[small].rate), "about 1")
}

// move is the business write: a transfer between two accounts.
func move[Result any](ctx context.Context, exec func(context.Context, string, ...any) (Result, error)) error {
	from := rand.N(accounts / 2)
	for i, account := range []int{from, from + 1 + rand.N(accounts/2)} {
		if _, err := exec(ctx, "UPDATE accounts SET cents = cents + $1 WHERE id = $2", 2*i-1, account); err != nil {
			return err
		}
	}
	return nil
}

// newBank makes a schema whose inbox has that many rows, with IDs that rise as a publisher's do.
func newBank(rows int) (db *sql.DB, remove func()) {
	schema := "ackq_bench_" + uuid.NewString()[:8]
	cfg := must(pgx.ParseConfig(*postgresURL))
	cfg.RuntimeParams["search_path"] = schema
	db = stdlib.OpenDB(*cfg)
	db.SetMaxIdleConns(workers)
	must(db.Exec("CREATE SCHEMA " + schema))
	check(transact.Migrate(ctx, db))
	must(db.Exec("CREATE TABLE accounts (id integer PRIMARY KEY, cents bigint)"))
	must(db.Exec("INSERT INTO accounts SELECT generate_series(0, $1::integer), 0", accounts))
	must(db.Exec(`INSERT INTO ackq_inbox SELECT 'bench', convert_to(lpad(to_hex(n), 8, '0') || substr(gen_random_uuid()::text, 9), 'UTF8'),
		date_part('epoch', now()) * 1000 FROM generate_series(1, $1::integer) AS n`, rows))
	must(db.Exec("VACUUM ANALYZE ackq_inbox"))
	return db, func() {
		must(db.Exec("DROP SCHEMA " + schema + " CASCADE"))
		check(db.Close())
	}
}

func schemaOf(db *sql.DB) (schema string) {
	check(db.QueryRow("SELECT current_schema()").Scan(&schema))
	return schema
}

// viaHandler times h from its first message to its last.
func viaHandler(h envelope.Handler) func(*queue, int) (from, to usage) {
	return timeConsume(func(ctx context.Context, q *queue, handle func([]byte)) {
		check(must(consumer.New(ctx, q.conn, q.config())).Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
			check(h(ctx, e))
			handle(e.Body)
			return nil
		}))
	})
}
