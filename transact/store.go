// Package transact makes the effects of a message happen once, by committing
// them in one transaction on your own database with the record that the message
// was handled (an inbox) and the messages that it produces (an outbox).
//
// These happen once: writes in that transaction, and outgoing messages as another
// transact handler sees them. Anything else that a handler does, such as calling a
// payment gateway, can be repeated, since a handler can run again after a rollback.
//
// The outbox also sends messages later ([Outgoing.NotBefore]) and periodically ([Store.Repeat]).
//
// It works with PostgreSQL, MySQL, MariaDB and SQLite through database/sql, and imports
// no driver. Package transact/pgxstore is the same for a pgx pool.
package transact

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/transact/internal/driver"
)

// Config holds a Store's options. The zero value is ready to use.
type Config struct {
	// Logger receives the Store's warnings and errors. Nil means [slog.Default].
	Logger *slog.Logger

	// Hooks should be those of the broker.Dialer. Its Enqueue is what carries a
	// trace through the outbox.
	Hooks observe.Hooks
}

// A Store is ackq's tables in one database. It is safe for concurrent use, and
// holds nothing that needs closing.
type Store struct {
	db   driver.DB
	sql  *statements
	log  *quiet.Logger
	wake chan struct{}
	hook header.SendHook

	canSchedule atomic.Bool  // the tables are known to have scheduleVersion
	relays      atomic.Int32 // how many are running
}

// New returns the Store in db, whose tables must exist: see [Migrate]. After New
// returns, ctx has no effect on the Store.
func New(ctx context.Context, db *sql.DB, cfg Config) (*Store, error) {
	detected, d, err := detect(ctx, db)
	if err != nil {
		return nil, err
	}
	version, err := readVersion(ctx, detected)
	if err != nil {
		return nil, fmt.Errorf("transact: read the schema's version; if the tables are missing, call Migrate or run the SQL of Schema: %w", err)
	}
	if err := version.check(); err != nil {
		return nil, err
	}
	s := &Store{db: detected, sql: newStatements(d), log: quiet.New(cmp.Or(cfg.Logger, slog.Default())), wake: make(chan struct{}, 1), hook: cfg.Hooks.Enqueue}
	s.canSchedule.Store(version.present >= scheduleVersion)
	if db == nil {
		driver.BridgeOf(ctx).Store = onDriver{s}
	}
	return s, nil
}
