package integration_test

import (
	"context"
	"database/sql"
	"iter"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

// This file gives transact and pgxstore one set of types, so that one suite tests both.

// A sqlDriver is one way to reach one kind of database.
type sqlDriver struct {
	name    string           // in subtests and in ACKQ_TEST_DATABASES
	server  rig.DatabaseKind // none for SQLite
	dialect transact.Dialect
	sqlName string // for sql.Open
	pgxPool bool   // it uses pgxstore
	options string // for the end of the DSN
}

var sqlDrivers = []sqlDriver{
	{name: "sqlite", dialect: transact.SQLite, sqlName: "sqlite", options: "?_pragma=busy_timeout(20000)&_pragma=synchronous(off)"},
	{name: "postgres", server: rig.PostgreSQL, sqlName: "pgx"},
	{name: "pgx", server: rig.PostgreSQL, sqlName: "pgx", pgxPool: true},
	{name: "pgbouncer", server: rig.PgBouncer, sqlName: "pgx", pgxPool: true, options: "&default_query_exec_mode=exec"},
	{name: "mariadb", server: rig.MariaDB, dialect: transact.MySQL, sqlName: "mysql", options: "?timeout=30s"},
	{name: "mysql", server: rig.MySQL, dialect: transact.MySQL, sqlName: "mysql", options: "?timeout=30s"},
}

func driverNamed(name string) sqlDriver {
	for _, d := range sqlDrivers {
		if d.name == name {
			return d
		}
	}
	panic("no driver is named " + name)
}

// A dbPool is a *sql.DB or a *pgxpool.Pool.
type dbPool interface {
	migrate(context.Context) error
	newStore(context.Context, transact.Config) (txStore, error)
	begin(context.Context) (txn, error)
	inUse() int
	close()
}

// A txn is a *sql.Tx or a pgx.Tx.
type txn interface {
	// exec takes the parameters $1, $2 and so on, in that order.
	exec(ctx context.Context, statement string, args ...any) error
	number(ctx context.Context, query string, args ...any) (int, error)
	Commit() error
	Rollback() error
	native() any
}

type txHandler func(context.Context, txn, *envelope.Envelope) error

// A txStore is a *transact.Store or a *pgxstore.Store.
type txStore = storeOf[txn, txHandler]

type storeOf[Tx, Handler any] interface {
	Wrap(transact.Inbox, Handler) envelope.Handler
	Enqueue(context.Context, Tx, transact.Outgoing) error
	Cancel(context.Context, Tx, string) (bool, error)
	Reschedule(context.Context, Tx, string, time.Time) (bool, error)
	Scheduled(context.Context, Tx, string) iter.Seq2[*transact.Outgoing, error]

	Relay(context.Context, *broker.Conn, transact.RelayConfig) error
	Wake()
	Repeat(context.Context, ...transact.Periodic) error
	Offsets() offset.Store
	Backlog(context.Context) (transact.Backlog, error)
	Undeliverable(context.Context) iter.Seq2[*transact.Undeliverable, error]
	Retry(context.Context, int64) (bool, error)
	Discard(context.Context, int64) (bool, error)
}

func (d sqlDriver) open(dsn string, maxConns int) (dbPool, error) {
	if d.pgxPool {
		cfg, err := pgxpool.ParseConfig(dsn)
		if err != nil {
			return nil, err
		}
		cfg.MaxConns = int32(maxConns)
		pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
		return pgxPool{pool}, err
	}
	db, err := sql.Open(d.sqlName, dsn)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxConns)
	db.SetMaxIdleConns(maxConns)
	return sqlPool{db, d.dialect}, nil
}

type adaptedStore[Tx any, Handler ~func(context.Context, Tx, *envelope.Envelope) error] struct {
	storeOf[Tx, Handler]
	adapt func(Tx) txn
}

func nativeOf[Tx any](tx txn) (native Tx) {
	if tx != nil {
		native = tx.native().(Tx)
	}
	return native
}

func (s adaptedStore[Tx, _]) Wrap(in transact.Inbox, h txHandler) envelope.Handler {
	return s.storeOf.Wrap(in, func(ctx context.Context, tx Tx, e *envelope.Envelope) error { return h(ctx, s.adapt(tx), e) })
}

func (s adaptedStore[Tx, _]) Enqueue(ctx context.Context, tx txn, out transact.Outgoing) error {
	return s.storeOf.Enqueue(ctx, nativeOf[Tx](tx), out)
}

func (s adaptedStore[Tx, _]) Cancel(ctx context.Context, tx txn, key string) (bool, error) {
	return s.storeOf.Cancel(ctx, nativeOf[Tx](tx), key)
}

func (s adaptedStore[Tx, _]) Reschedule(ctx context.Context, tx txn, key string, at time.Time) (bool, error) {
	return s.storeOf.Reschedule(ctx, nativeOf[Tx](tx), key, at)
}

func (s adaptedStore[Tx, _]) Scheduled(ctx context.Context, tx txn, key string) iter.Seq2[*transact.Outgoing, error] {
	return s.storeOf.Scheduled(ctx, nativeOf[Tx](tx), key)
}

type sqlPool struct {
	db      *sql.DB
	dialect transact.Dialect
}

func (p sqlPool) migrate(ctx context.Context) error { return transact.Migrate(ctx, p.db) }
func (p sqlPool) inUse() int                        { return p.db.Stats().InUse }
func (p sqlPool) close()                            { _ = p.db.Close() }
func (p sqlPool) adapt(tx *sql.Tx) txn              { return sqlTxn{tx, p.dialect} }

func (p sqlPool) newStore(ctx context.Context, cfg transact.Config) (txStore, error) {
	store, err := transact.New(ctx, p.db, cfg)
	return adaptedStore[*sql.Tx, transact.Handler]{store, p.adapt}, err
}

func (p sqlPool) begin(ctx context.Context) (txn, error) {
	tx, err := p.db.BeginTx(ctx, nil)
	return p.adapt(tx), err
}

type sqlTxn struct {
	*sql.Tx
	dialect transact.Dialect
}

var numberedParameter = regexp.MustCompile(`\$\d`)

func (t sqlTxn) native() any { return t.Tx }

func (t sqlTxn) inDialect(statement string) string {
	if t.dialect == transact.MySQL {
		return numberedParameter.ReplaceAllString(statement, "?")
	}
	return statement
}

func (t sqlTxn) exec(ctx context.Context, statement string, args ...any) error {
	_, err := t.ExecContext(ctx, t.inDialect(statement), args...)
	return err
}

func (t sqlTxn) number(ctx context.Context, query string, args ...any) (n int, err error) {
	err = t.QueryRowContext(ctx, t.inDialect(query), args...).Scan(&n)
	return n, err
}

type pgxPool struct{ pool *pgxpool.Pool }

func (p pgxPool) migrate(ctx context.Context) error { return pgxstore.Migrate(ctx, p.pool) }
func (p pgxPool) inUse() int                        { return int(p.pool.Stat().AcquiredConns()) }
func (p pgxPool) close()                            { p.pool.Close() }
func (pgxPool) adapt(tx pgx.Tx) txn                 { return pgxTxn{tx} }

func (p pgxPool) newStore(ctx context.Context, cfg transact.Config) (txStore, error) {
	store, err := pgxstore.New(ctx, p.pool, cfg)
	return adaptedStore[pgx.Tx, pgxstore.Handler]{store, p.adapt}, err
}

func (p pgxPool) begin(ctx context.Context) (txn, error) {
	tx, err := p.pool.Begin(ctx)
	return p.adapt(tx), err
}

type pgxTxn struct{ tx pgx.Tx }

func (t pgxTxn) native() any     { return t.tx }
func (t pgxTxn) Commit() error   { return t.tx.Commit(context.Background()) }
func (t pgxTxn) Rollback() error { return t.tx.Rollback(context.Background()) }

func (t pgxTxn) exec(ctx context.Context, statement string, args ...any) error {
	_, err := t.tx.Exec(ctx, statement, args...)
	return err
}

func (t pgxTxn) number(ctx context.Context, query string, args ...any) (n int, err error) {
	err = t.tx.QueryRow(ctx, query, args...).Scan(&n)
	return n, err
}
