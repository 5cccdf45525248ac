package transact

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/publisher"
)

const (
	maxYearsAhead  = 100
	maxScheduleKey = 255
)

// schedule stores a message in place of any that has its key. If the message is
// already due, it only deletes the other one, and reports false.
func (s *Store) schedule(ctx context.Context, tx *sql.Tx, key string, notBefore time.Time, c columns) (waits bool, err error) {
	if key == "" {
		key = uuid.Must(uuid.NewV7()).String()
	}
	if err := checkScheduleKey(key); err != nil {
		return false, err
	}
	if err := checkNotBefore(notBefore); err != nil {
		return false, err
	}
	if err := s.checkCanScheduleIn(ctx, tx); err != nil {
		return false, err
	}
	n, err := rowsAffected(tx.ExecContext(ctx, s.sql.schedule, []byte(key), ceilMillis(notBefore), c.orderKey, c.message, c.body))
	if err == nil && n == 0 {
		_, err = tx.ExecContext(ctx, s.sql.cancel, []byte(key))
	}
	if err != nil {
		return false, fmt.Errorf("transact: write a scheduled message: %w", err)
	}
	return n > 0, nil
}

// Cancel deletes the waiting message that has this [Outgoing.ScheduleKey], as part of tx,
// or by itself if tx is nil. True means that the message is never sent, provided that tx
// commits. False means that none waits: it has gone to the outbox, was cancelled, or never existed.
//
// While tx is open the message is not sent, even if it becomes due.
func (s *Store) Cancel(ctx context.Context, tx *sql.Tx, key string) (inTime bool, err error) {
	if err := checkScheduleKey(key); err != nil {
		return false, err
	}
	return s.changeScheduled(ctx, tx, s.sql.cancel, []byte(key))
}

// Reschedule gives a new [Outgoing.NotBefore], earlier or later, to the waiting message that has this
// [Outgoing.ScheduleKey]. The transaction and the answer are as for [Store.Cancel]: true means that
// the message is sent at the new time and not at the old one. After false, nothing is scheduled.
func (s *Store) Reschedule(ctx context.Context, tx *sql.Tx, key string, notBefore time.Time) (inTime bool, err error) {
	if err := checkScheduleKey(key); err != nil {
		return false, err
	}
	if err := checkNotBefore(notBefore); err != nil {
		return false, err
	}
	if inTime, err = s.changeScheduled(ctx, tx, s.sql.reschedule, ceilMillis(notBefore), []byte(key)); inTime {
		s.wakeAfter(ctx, tx)
	}
	return inTime, err
}

// changeScheduled runs a statement, and reports whether that found a row.
func (s *Store) changeScheduled(ctx context.Context, tx *sql.Tx, statement string, args ...any) (bool, error) {
	var n int64
	change := func(tx *sql.Tx) error {
		err := s.checkCanScheduleIn(ctx, tx)
		if err == nil {
			n, err = rowsAffected(tx.ExecContext(ctx, statement, args...))
		}
		return err
	}
	var err error
	if tx == nil {
		err = inTx(ctx, s.db, s.sql.dialect, change)
	} else {
		err = change(tx)
	}
	switch {
	case errors.Is(err, errNotMigrated):
		return false, err
	case err != nil:
		return false, fmt.Errorf("transact: change a scheduled message: %w", err)
	}
	return n > 0, nil
}

// Scheduled yields the waiting message that has this [Outgoing.ScheduleKey], or with an empty key
// all that wait, earliest first. It reads through tx, which may be nil. An error comes last, with
// a nil message.
//
// The loop's body can use the database. A message that is moved meanwhile can come twice, or not at all.
func (s *Store) Scheduled(ctx context.Context, tx *sql.Tx, key string) iter.Seq2[*Outgoing, error] {
	return func(yield func(*Outgoing, error) bool) {
		var q querier = s.db
		if tx != nil {
			q = tx
		}
		if err := s.checkCanSchedule(ctx, q); err != nil {
			yield(nil, err)
			return
		}
		statement, args := s.sql.listScheduled, []any{0, 0}
		if key != "" {
			statement, args = s.sql.findScheduled, []any{[]byte(key)}
		}
		for {
			page, err := scanScheduled(q.QueryContext(ctx, statement, args...))
			if err != nil {
				yield(nil, fmt.Errorf("transact: read the scheduled messages: %w", err))
			}
			for _, r := range page {
				if args = []any{r.dueAt, r.seq}; !yield(&r.Outgoing, nil) {
					return
				}
			}
			if len(page) == 0 || key != "" {
				return
			}
		}
	}
}

type scheduledRow struct {
	Outgoing
	seq, dueAt int64
}

func scanScheduled(rows *sql.Rows, err error) ([]*scheduledRow, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var all []*scheduledRow
	for rows.Next() {
		var key []byte
		var c columns
		r := new(scheduledRow)
		if err := rows.Scan(&r.seq, &key, &r.dueAt, &c.orderKey, &c.message, &c.body); err != nil {
			return nil, err
		}
		r.Outgoing, _ = c.decode() // a damaged row is listed, so that it can be cancelled
		r.ScheduleKey, r.NotBefore = string(key), time.UnixMilli(r.dueAt)
		all = append(all, r)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return all, nil
}

func checkScheduleKey(key string) error {
	if key == "" || len(key) > maxScheduleKey {
		return fmt.Errorf("%w: ScheduleKey has %d bytes; give it 1 to %d", publisher.ErrInvalid, len(key), maxScheduleKey)
	}
	return nil
}

func checkNotBefore(t time.Time) error {
	// Time.After takes the largest Unix times for past ones.
	if t.Unix() > time.Now().AddDate(maxYearsAhead, 0, 0).Unix() {
		return fmt.Errorf("%w: NotBefore is %s; the limit is %d years from now", publisher.ErrInvalid, t.UTC().Format(time.RFC3339), maxYearsAhead)
	}
	return nil
}

// ceilMillis returns t in milliseconds since 1970, rounded up, and at least 0.
func ceilMillis(t time.Time) int64 {
	if t.Unix() < 0 {
		return 0
	}
	return t.Add(time.Millisecond - 1).UnixMilli()
}
