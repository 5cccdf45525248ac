package transact

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"regexp"
	"strconv"
	"sync/atomic"

	"github.com/ackq/ackq/transact/internal/driver"
)

// MySQL's numbers for errors.
const (
	mysqlRowChanged   = 1020 // since the snapshot; MariaDB 11.6 and later
	mysqlNoAccess     = 1044
	mysqlDuplicateKey = 1062
	mysqlNoPermission = 1142
	mysqlLockTimeout  = 1205
	mysqlDeadlock     = 1213
	mysqlReadOnly     = 1290
	mysqlNoSavepoint  = 1305
)

var mysqlErrorText = regexp.MustCompile(`\bError (\d+)(?: \(\w+\))?: `)

// mysqlNumber returns the number of an error from MySQL, or 0. The driver's error type
// has no method for it, and this package imports no driver.
func mysqlNumber(err error) (number int) {
	if err == nil {
		return 0
	}
	if match := mysqlErrorText.FindStringSubmatch(err.Error()); match != nil {
		number, _ = strconv.Atoi(match[1])
	}
	return number
}

// A mysqlDB is a driver.DB for MySQL or MariaDB.
type mysqlDB struct {
	sqlQuerier
	db *sql.DB
}

// Begin guards against the way that InnoDB ends a deadlock: it rolls the transaction back, and then commits
// each later statement by itself. A handler that went on would make effects with no row in the inbox.
func (d mysqlDB) Begin(ctx context.Context, isolation sql.IsolationLevel) (driver.Tx, error) {
	// With autocommit off, those statements are in a new transaction. It lacks the savepoint, so it cannot commit.
	tx, err := d.beginWith(ctx, isolation, "SET autocommit = 0", "SET autocommit = 1")
	if err != nil {
		return nil, err
	}
	if _, err := tx.Exec(ctx, "SAVEPOINT ackq_begin"); err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return &mysqlHandlerTx{mysqlTx: tx}, nil
}

// BeginOwn has the server end the transaction if this process vanishes, since others wait for its locks.
func (d mysqlDB) BeginOwn(ctx context.Context) (driver.Tx, error) {
	return d.beginWith(ctx, sql.LevelReadCommitted,
		"SET @ackq_wait_timeout = @@session.wait_timeout, SESSION wait_timeout = 10", "SET SESSION wait_timeout = @ackq_wait_timeout")
}

// beginWith runs set before the transaction and reset after it, on the same connection.
func (d mysqlDB) beginWith(ctx context.Context, isolation sql.IsolationLevel, set, reset string) (*mysqlTx, error) {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	var tx *sql.Tx
	if _, err = conn.ExecContext(ctx, set); err == nil {
		tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: isolation})
	}
	if err != nil {
		discard(conn)
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { discard(conn) })
	return &mysqlTx{sqlTx: sqlTx{sqlQuerier{tx, MySQL}, tx}, ctx: ctx, conn: conn, reset: reset, stop: stop}, nil
}

// discard closes a connection, in place of returning it to the pool.
func discard(conn *sql.Conn) {
	defer func() { _ = recover() }() // Raw panics if database/sql closes conn at the same moment, as it may when a context ends
	_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
}

// A mysqlTx is a transaction on a connection whose settings were changed for it.
type mysqlTx struct {
	sqlTx
	ctx   context.Context
	conn  *sql.Conn
	reset string
	stop  func() bool // true for the first caller, unless ctx has ended
}

func (t *mysqlTx) Commit() error   { return t.release(t.tx.Commit()) }
func (t *mysqlTx) Rollback() error { return t.release(t.tx.Rollback()) }

// release gives the connection back, and returns ended. After an error the transaction may still
// be open, and turning autocommit on would commit it. So the connection is then closed.
func (t *mysqlTx) release(ended error) error {
	if !t.stop() {
		return ended
	}
	err := ended
	if err == nil {
		_, err = t.conn.ExecContext(t.ctx, t.reset)
	}
	if err != nil {
		discard(t.conn)
	}
	_ = t.conn.Close()
	return ended
}

var errEndedEarly = errors.New("the transaction ended while the handler ran, as it does at a deadlock; return the error of each statement")

// A mysqlHandlerTx commits only if it is still the transaction that was begun.
// If it is not, Commit and Rollback return errEndedEarly.
type mysqlHandlerTx struct {
	*mysqlTx
	endedEarly atomic.Bool
}

func (t *mysqlHandlerTx) Commit() error {
	if err := t.releaseSavepoint(); err != nil {
		return err
	}
	return t.mysqlTx.Commit()
}

func (t *mysqlHandlerTx) Rollback() error {
	return errors.Join(t.releaseSavepoint(), t.mysqlTx.Rollback())
}

func (t *mysqlHandlerTx) releaseSavepoint() error {
	if t.endedEarly.Load() {
		return errEndedEarly
	}
	_, err := t.Exec(t.ctx, "RELEASE SAVEPOINT ackq_begin")
	if mysqlNumber(err) == mysqlNoSavepoint {
		t.endedEarly.Store(true)
		return errEndedEarly
	}
	return err
}
