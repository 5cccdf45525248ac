// Package driver is what package transact needs of a database. Package transact implements
// it with database/sql, and package pgxstore with pgx.
package driver

import (
	"context"
	"database/sql"
	"errors"

	"github.com/ackq/ackq/envelope"
)

// A Querier runs statements, on a database or in a transaction. Their parameters are $1, $2 and so on.
type Querier interface {
	Exec(ctx context.Context, statement string, args ...any) (rowsAffected int64, err error)
	Query(ctx context.Context, statement string, args ...any) (Rows, error)

	// Native returns the user's own value, such as a *sql.Tx. Queriers with equal ones are the same.
	Native() any
}

// Rows are the result of a query, as in database/sql.
type Rows interface {
	Next() bool
	Scan(into ...any) error
	Err() error
	Close() error
}

// A DB is a pool of connections. Its transactions roll back when their context ends.
type DB interface {
	Querier

	// Begin begins a transaction for a user's handler. All of it commits or none, even if the handler ignores an error.
	Begin(ctx context.Context, isolation sql.IsolationLevel) (Tx, error)

	// BeginOwn begins a short transaction of ackq's own. Its statements see what others have
	// committed, whatever the database's default.
	BeginOwn(ctx context.Context) (Tx, error)
}

// A Tx is a transaction. Rollback does no harm after it has ended.
type Tx interface {
	Querier
	Commit() error
	Rollback() error
}

// A Notifier is a DB through which a process can wake the relays of others.
type Notifier interface {
	// Notify wakes the listeners when q commits. It may leave out some of many calls.
	Notify(ctx context.Context, q Querier) error

	// Listen calls wake once it listens, and then for each notification, until it fails or ctx ends.
	Listen(ctx context.Context, wake func()) error
}

// ErrBehindPooler is returned by Listen if it is no use to try again.
var ErrBehindPooler = errors.New("the connection goes through a pooler, such as PgBouncer")

// A Handler is a transact.Handler on any DB.
type Handler func(ctx context.Context, tx Querier, e *envelope.Envelope) error
