package transact

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"encoding/json"

	"github.com/ackq/ackq/transact/internal/driver"
)

// inTx runs f in a transaction of ackq's own, and commits if f returns nil. After a conflict it runs f again.
func inTx(ctx context.Context, db driver.DB, f func(driver.Querier) error) error {
	return retryConflicts(ctx, func() error {
		tx, err := db.BeginOwn(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := f(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// execAlone runs a statement outside any transaction, and again after a conflict.
func execAlone(ctx context.Context, db driver.DB, statement string, args ...any) (rowsAffected int64, err error) {
	err = retryConflicts(ctx, func() (err error) {
		rowsAffected, err = db.Exec(ctx, statement, args...)
		return err
	})
	return rowsAffected, err
}

// A result is the rows of a query, or its error.
type result struct {
	rows driver.Rows
	err  error
}

func query(ctx context.Context, q driver.Querier, statement string, args ...any) result {
	rows, err := q.Query(ctx, statement, args...)
	return result{rows, err}
}

// scanOne reads the only row. It returns sql.ErrNoRows if there is none.
func (r result) scanOne(into ...any) error {
	found, err := scanAll(r, func(rows driver.Rows) (bool, error) { return true, rows.Scan(into...) })
	if err == nil && len(found) == 0 {
		return sql.ErrNoRows
	}
	return err
}

func scanAll[T any](r result, scan func(driver.Rows) (T, error)) ([]T, error) {
	if r.err != nil {
		return nil, r.err
	}
	defer func() { _ = r.rows.Close() }()
	var all []T
	for r.rows.Next() {
		v, err := scan(r.rows)
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	if err := cmp.Or(r.rows.Err(), r.rows.Close()); err != nil {
		return nil, err
	}
	return all, nil
}

// A seqList is the argument for {in $1}.
type seqList []int64

// Value gives the list as JSON, since database/sql has no arrays.
func (l seqList) Value() (sqldriver.Value, error) {
	text, err := json.Marshal([]int64(l))
	return string(text), err
}
