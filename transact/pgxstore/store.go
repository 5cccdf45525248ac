// Package pgxstore is package transact for a pgx pool: its handlers get a [pgx.Tx].
//
// It runs the same logic on the same tables, so processes of both kinds can share a database.
// Its options and messages are those of package transact, whose documentation has the details.
// The one addition is that a commit wakes the relays of other processes, through LISTEN and NOTIFY.
package pgxstore

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/internal/driver"
)

var errNilPool = errors.New("pgxstore: pool is nil; get one from pgxpool.New")

// Migrate creates or upgrades the tables, as [transact.Migrate] does. For your own
// migration tool, [transact.Schema] returns the same SQL.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	if pool == nil {
		return errNilPool
	}
	return transact.Migrate(driver.WithBridge(ctx, &driver.Bridge{DB: newDatabase(pool)}), nil)
}

// A Store is ackq's tables in one database. It is safe for concurrent use, and
// holds nothing that needs closing.
type Store struct{ logic logic }

// logic is the type of driver.Bridge.Store.
type logic interface {
	Wrap(transact.Inbox, driver.Handler) envelope.Handler
	Enqueue(context.Context, driver.Querier, transact.Outgoing) error
	Cancel(context.Context, driver.Querier, string) (bool, error)
	Reschedule(context.Context, driver.Querier, string, time.Time) (bool, error)
	Scheduled(context.Context, driver.Querier, string) iter.Seq2[*transact.Outgoing, error]
	Relay(context.Context, *broker.Conn, transact.RelayConfig) error
	Wake()
	Repeat(context.Context, ...transact.Periodic) error
	Offsets() offset.Store
	Backlog(context.Context) (transact.Backlog, error)
	Undeliverable(context.Context) iter.Seq2[*transact.Undeliverable, error]
	Retry(context.Context, int64) (bool, error)
	Discard(context.Context, int64) (bool, error)
}

// New returns the Store in pool's database, whose tables must exist: see [Migrate]. After New
// returns, ctx has no effect on the Store.
//
// A handler holds a connection while it runs, so give the pool one for each worker and one for the relay.
func New(ctx context.Context, pool *pgxpool.Pool, cfg transact.Config) (*Store, error) {
	if pool == nil {
		return nil, errNilPool
	}
	bridge := &driver.Bridge{DB: newDatabase(pool)}
	if _, err := transact.New(driver.WithBridge(ctx, bridge), nil, cfg); err != nil {
		return nil, err
	}
	return &Store{bridge.Store.(logic)}, nil
}

// Wrap returns a handler that runs h in a transaction, once for each message. A duplicate
// is acked without running h. See [transact.Store.Wrap].
//
// If the handler's context ends and h does not return, its connection is closed a second later, which frees its locks.
func (s *Store) Wrap(in transact.Inbox, h Handler) envelope.Handler {
	return s.logic.Wrap(in, func(ctx context.Context, tx driver.Querier, e *envelope.Envelope) error {
		return h(ctx, tx.Native().(pgx.Tx), e)
	})
}

// Enqueue puts a message in the outbox, as part of tx: that of a [Handler], or any of your own on
// the Store's database. It is sent if and only if tx commits. See [transact.Store.Enqueue].
func (s *Store) Enqueue(ctx context.Context, tx pgx.Tx, out transact.Outgoing) error {
	return s.logic.Enqueue(ctx, querierOf(tx), out)
}

// Cancel deletes the waiting message that has this ScheduleKey, as part of tx, or by itself if tx is nil.
// True means that the message is never sent, provided that tx commits. See [transact.Store.Cancel].
func (s *Store) Cancel(ctx context.Context, tx pgx.Tx, key string) (inTime bool, err error) {
	return s.logic.Cancel(ctx, querierOf(tx), key)
}

// Reschedule gives a new time to the waiting message that has this ScheduleKey, as part of tx, or
// by itself if tx is nil. False means that none waits. See [transact.Store.Reschedule].
func (s *Store) Reschedule(ctx context.Context, tx pgx.Tx, key string, notBefore time.Time) (inTime bool, err error) {
	return s.logic.Reschedule(ctx, querierOf(tx), key, notBefore)
}

// Scheduled yields the waiting message that has this ScheduleKey, or with an empty key all that
// wait, earliest first. It reads through tx, which may be nil. See [transact.Store.Scheduled].
func (s *Store) Scheduled(ctx context.Context, tx pgx.Tx, key string) iter.Seq2[*transact.Outgoing, error] {
	return s.logic.Scheduled(ctx, querierOf(tx), key)
}

// Relay publishes the outbox until ctx ends. See [transact.Store.Relay].
//
// It also listens, on one connection beyond the pool's limit, so it sends at once what a Store of this package
// commits in another process. Behind a pooler such as PgBouncer it cannot listen, and only polls.
func (s *Store) Relay(ctx context.Context, conn *broker.Conn, cfg transact.RelayConfig) error {
	return s.logic.Relay(ctx, conn, cfg)
}

// Wake makes this Store's relay poll the outbox now, and often for a short time. See [transact.Store.Wake].
func (s *Store) Wake() { s.logic.Wake() }

// Repeat puts each message in the outbox at each of its ticks, until ctx ends. See [transact.Store.Repeat].
func (s *Store) Repeat(ctx context.Context, all ...transact.Periodic) error {
	return s.logic.Repeat(ctx, all...)
}

// Offsets returns a store of stream positions in the same database. With it as a
// stream.Reader's Store, [Store.Wrap] commits the position too.
func (s *Store) Offsets() offset.Store { return s.logic.Offsets() }

// Backlog counts what waits to be sent. See [transact.Store.Backlog].
func (s *Store) Backlog(ctx context.Context) (transact.Backlog, error) { return s.logic.Backlog(ctx) }

// Undeliverable yields the messages that are set aside, oldest first. An error comes last, with a nil message.
func (s *Store) Undeliverable(ctx context.Context) iter.Seq2[*transact.Undeliverable, error] {
	return s.logic.Undeliverable(ctx)
}

// Retry ends the wait of a message that is set aside, and reports whether there is one with that number.
func (s *Store) Retry(ctx context.Context, seq int64) (bool, error) { return s.logic.Retry(ctx, seq) }

// Discard deletes a message that is set aside, permanently, and reports whether there was one with that number.
func (s *Store) Discard(ctx context.Context, seq int64) (bool, error) {
	return s.logic.Discard(ctx, seq)
}
