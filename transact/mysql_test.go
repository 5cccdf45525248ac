package transact

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"runtime"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

// bareDriver accepts every statement. Like many drivers that wrap another it has no IsValid,
// so database/sql closes the connection of a transaction whose context ends.
type bareDriver struct{ sqldriver.Conn }

func (d bareDriver) Connect(context.Context) (sqldriver.Conn, error) { return d, nil }
func (d bareDriver) Begin() (sqldriver.Tx, error)                    { return d, nil }
func (bareDriver) Driver() sqldriver.Driver                          { return nil }
func (bareDriver) Close() error                                      { return nil }
func (bareDriver) Commit() error                                     { return nil }
func (bareDriver) Rollback() error                                   { return nil }

func (bareDriver) ExecContext(context.Context, string, []sqldriver.NamedValue) (sqldriver.Result, error) {
	return sqldriver.RowsAffected(0), nil
}

func TestACancelledMySQLTransactionFreesItsConnection(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8)) // so that two goroutines close one connection at once
	others, db := goleak.IgnoreCurrent(), sql.OpenDB(bareDriver{})
	var workers sync.WaitGroup
	for range 16 {
		workers.Go(func() {
			for range 2000 {
				ctx, cancel := context.WithCancel(t.Context())
				_, err := mysqlDB{sqlQuerier{db, MySQL}, db}.Begin(ctx, sql.LevelDefault)
				cancel()
				wantError(t, err, nil)
			}
		})
	}
	workers.Wait()
	wantError(t, db.Close(), nil)
	if goleak.VerifyNone(t, others); db.Stats().InUse != 0 {
		t.Errorf("%d connections are still in use", db.Stats().InUse)
	}
}
