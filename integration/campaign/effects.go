package main

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/transact/pgxstore"
)

// effects moves the rows that handlers have committed into the ledger.
type effects struct {
	db     *pgxpool.Pool
	ledger *ledger

	mu   sync.Mutex
	seen map[int64]bool // since a delete can fail
}

func openEffects(ctx context.Context, url string, l *ledger) (*effects, error) {
	db, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(ctx, work.Schema); err != nil {
		return nil, err
	}
	return &effects{db: db, ledger: l, seen: map[int64]bool{}}, pgxstore.Migrate(ctx, db)
}

func (e *effects) follow(ctx context.Context) {
	for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
		_ = e.read(ctx) // the database may be down; the last read must succeed
	}
}

func (e *effects) read(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	type row struct {
		ID      int64
		Message string
		Sent    bool
		At      time.Time
	}
	// What was sent comes first, or the ledger could seem complete between a payment and its receipt.
	result, _ := e.db.Query(ctx, "SELECT id, message, sent, at FROM effects ORDER BY sent DESC")
	rows, err := pgx.CollectRows(result, pgx.RowToStructByPos[row])
	if err != nil {
		return err
	}
	var ids []int64
	for _, r := range rows {
		m, err := work.Parse(r.Message)
		if err != nil {
			return err
		}
		if ids = append(ids, r.ID); !e.seen[r.ID] {
			e.seen[r.ID] = true
			e.ledger.recordEffect(m, r.Sent, work.Time(r.At.UnixMicro()))
		}
	}
	_, err = e.db.Exec(ctx, "DELETE FROM effects WHERE id = ANY($1)", ids)
	return err
}
