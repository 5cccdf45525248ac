package integration_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
)

// A vault is a bed with a database.
type vault struct {
	*bed
	sqlDriver
	dsn   string
	db    dbPool
	store txStore
	admin *sql.DB // for the test's own statements
}

// Sets of drivers, for what only some databases have.
var (
	onPostgreSQL = []string{"postgres", "pgx"}
	onMySQL      = []string{"mariadb", "mysql"}
	onServers    = slices.Concat(onPostgreSQL, []string{"pgbouncer"}, onMySQL) // with several writers
)

// eachDriver runs f in parallel for the named drivers, or with no names for all.
func eachDriver(t *testing.T, f func(t *testing.T, d sqlDriver), names ...string) {
	for _, d := range sqlDrivers {
		if rig.Wanted(d.name) && (len(names) == 0 || slices.Contains(names, d.name)) {
			t.Run(d.name, func(t *testing.T) {
				t.Parallel()
				f(t, d)
			})
		}
	}
}

func eachEmptyVault(t *testing.T, f func(t *testing.T, v *vault), drivers ...string) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, d sqlDriver) {
		dsn := d.emptyPlace(t)
		f(t, newVault(newBed(t, "quorum"), d, dsn))
	}, drivers...)
}

func eachVault(t *testing.T, f func(t *testing.T, v *vault), drivers ...string) {
	eachEmptyVault(t, func(t *testing.T, v *vault) { f(t, v.migrated()) }, drivers...)
}

func (d sqlDriver) emptyPlace(t *testing.T) (dsn string) {
	if d.server == "" {
		return filepath.Join(t.TempDir(), "db")
	}
	return rig.SharedDatabase(t, d.server).Empty(t)
}

func newVault(b *bed, d sqlDriver, dsn string) *vault {
	v := &vault{bed: b, sqlDriver: d, dsn: dsn + d.options}
	v.connect()
	return v
}

func (v *vault) migrated() *vault {
	v.t.Helper()
	v.must(v.db.migrate(v.ctx))
	v.exec("CREATE TABLE effects (what text)")
	v.store = v.newStore(v.db)
	return v
}

// connect gives the vault new connections to v.dsn.
func (v *vault) connect() {
	admin, err := sql.Open(v.sqlName, v.dsn+map[transact.Dialect]string{transact.MySQL: "&multiStatements=true"}[v.dialect])
	v.must(err)
	v.t.Cleanup(func() { _ = admin.Close() })
	v.admin, v.db = admin, v.open()
}

func (v *vault) open() dbPool { return v.openAtMost(16) }

func (v *vault) openAtMost(connections int) dbPool {
	db, err := v.sqlDriver.open(v.dsn, connections)
	v.must(err)
	v.t.Cleanup(db.close)
	return db
}

func (v *vault) newStore(db dbPool) txStore {
	v.t.Helper()
	store, err := db.newStore(v.ctx, transact.Config{Logger: v.logs.Logger()})
	v.must(err)
	return store
}

func (v *vault) exec(statement string) {
	v.t.Helper()
	_, err := v.admin.ExecContext(v.ctx, statement)
	v.must(err)
}

func (v *vault) number(query string) (n int) {
	v.t.Helper()
	v.must(v.admin.QueryRowContext(v.ctx, query).Scan(&n))
	return n
}

func (v *vault) rows(table string) int {
	v.t.Helper()
	return v.number("SELECT count(*) FROM " + table)
}

func (v *vault) begin() txn {
	v.t.Helper()
	tx, err := v.db.begin(v.ctx)
	v.must(err)
	v.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// effect returns a handler that writes a row and a message, and then calls then.
func (v *vault) effect(then txHandler) txHandler {
	return func(ctx context.Context, tx txn, e *envelope.Envelope) error {
		if err := tx.exec(ctx, "INSERT INTO effects VALUES ('x')"); err != nil {
			return err
		}
		if err := v.store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: v.queue}); err != nil {
			return err
		}
		return then(ctx, tx, e)
	}
}

func ackInTx(_ context.Context, _ txn, e *envelope.Envelope) error { return e.Ack() }
