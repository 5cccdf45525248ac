package transact

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ackq/ackq/transact/internal/driver"
)

// detect asks db which kind of database it is.
func detect(ctx context.Context, db *sql.DB) (driver.DB, Dialect, error) {
	if db == nil {
		if bridge := driver.BridgeOf(ctx); bridge != nil {
			return bridge.DB, PostgreSQL, nil
		}
		return nil, 0, errors.New("transact: db is nil; get one from sql.Open")
	}
	var answer string
	ask := func(query string) error { return db.QueryRowContext(ctx, query).Scan(&answer) }
	err := ask("SELECT current_setting('server_version')")
	switch {
	case err == nil:
		return sqlDB{sqlQuerier{db, PostgreSQL}, db}, PostgreSQL, nil
	case ask("SELECT sqlite_version()") == nil:
		return sqlDB{sqlQuerier{db, SQLite}, db}, SQLite, nil
	case ask("SELECT @@autocommit FOR UPDATE SKIP LOCKED") != nil: // older servers lack SKIP LOCKED
		return nil, 0, fmt.Errorf("transact: the database is out of reach, or is none of PostgreSQL, SQLite, MySQL 8 and MariaDB 10.6 or later: %w", err)
	case answer != "1":
		return nil, 0, errors.New("transact: autocommit is off, so a statement outside a transaction would never commit; add autocommit=1 to the DSN")
	}
	return mysqlDB{sqlQuerier{db, MySQL}, db}, MySQL, nil
}

// querier returns nil for a nil tx.
func (s *Store) querier(tx *sql.Tx) driver.Querier {
	if tx == nil {
		return nil
	}
	return sqlQuerier{tx, s.sql.dialect}
}

// A sqlQuerier is a driver.Querier on a *sql.DB or a *sql.Tx.
type sqlQuerier struct {
	native interface {
		ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
	}
	dialect Dialect
}

func (q sqlQuerier) Native() any { return q.native }

func (q sqlQuerier) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	statement, args = q.dialect.bind(statement, args)
	result, err := q.native.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q sqlQuerier) Query(ctx context.Context, statement string, args ...any) (driver.Rows, error) {
	statement, args = q.dialect.bind(statement, args)
	return q.native.QueryContext(ctx, statement, args...)
}

// A sqlDB is a driver.DB for PostgreSQL or SQLite.
type sqlDB struct {
	sqlQuerier
	db *sql.DB
}

func (d sqlDB) Begin(ctx context.Context, isolation sql.IsolationLevel) (driver.Tx, error) {
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: isolation})
	if err != nil {
		return nil, err
	}
	return sqlTx{sqlQuerier{tx, d.dialect}, tx}, nil
}

func (d sqlDB) BeginOwn(ctx context.Context) (driver.Tx, error) {
	if d.dialect == SQLite {
		return d.Begin(ctx, sql.LevelDefault)
	}
	return d.Begin(ctx, sql.LevelReadCommitted)
}

type sqlTx struct {
	sqlQuerier
	tx *sql.Tx
}

func (t sqlTx) Commit() error   { return t.tx.Commit() }
func (t sqlTx) Rollback() error { return t.tx.Rollback() }
