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
	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	maxYearsAhead  = 100
	maxScheduleKey = 255
)

// schedule stores a message in place of any that has its key. If the message is
// already due, neither of them stays, and it reports false.
func (s *Store) schedule(ctx context.Context, tx driver.Querier, key string, notBefore time.Time, c columns) (waits bool, err error) {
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
	// The insert comes first, because InnoDB locks a range of keys if a DELETE finds no row.
	var due int64
	if _, err = tx.Exec(ctx, s.sql.schedule, []byte(key), ceilMillis(notBefore), c.orderKey, c.message, c.body); err == nil {
		due, err = tx.Exec(ctx, s.sql.cancelIfDue, []byte(key))
	}
	if err != nil {
		return false, fmt.Errorf("transact: write a scheduled message: %w", err)
	}
	return due == 0, nil
}

// Cancel deletes the waiting message that has this [Outgoing.ScheduleKey], as part of tx,
// or by itself if tx is nil. True means that the message is never sent, provided that tx
// commits. False means that none waits: it has gone to the outbox, was cancelled, or never existed.
//
// While tx is open the message is not sent, even if it becomes due.
func (s *Store) Cancel(ctx context.Context, tx *sql.Tx, key string) (inTime bool, err error) {
	return s.cancel(ctx, s.querier(tx), key)
}

func (s *Store) cancel(ctx context.Context, tx driver.Querier, key string) (bool, error) {
	if err := checkScheduleKey(key); err != nil {
		return false, err
	}
	return s.changeScheduled(ctx, tx, key, func(tx driver.Querier) (bool, error) {
		n, err := tx.Exec(ctx, s.sql.cancel, []byte(key))
		return n > 0, err
	})
}

// Reschedule gives a new [Outgoing.NotBefore], earlier or later, to the waiting message that has this
// [Outgoing.ScheduleKey]. The transaction and the answer are as for [Store.Cancel]: true means that
// the message is sent at the new time and not at the old one. After false, nothing is scheduled.
func (s *Store) Reschedule(ctx context.Context, tx *sql.Tx, key string, notBefore time.Time) (inTime bool, err error) {
	return s.reschedule(ctx, s.querier(tx), key, notBefore)
}

func (s *Store) reschedule(ctx context.Context, tx driver.Querier, key string, notBefore time.Time) (bool, error) {
	if err := checkScheduleKey(key); err != nil {
		return false, err
	}
	if err := checkNotBefore(notBefore); err != nil {
		return false, err
	}
	return s.changeScheduled(ctx, tx, key, func(tx driver.Querier) (bool, error) {
		n, err := tx.Exec(ctx, s.sql.reschedule, ceilMillis(notBefore), []byte(key))
		if err != nil || n == 0 && s.sql.dialect != MySQL { // MySQL does not count a row that already has the value
			return false, err
		}
		return true, s.wakeAfter(ctx, tx)
	})
}

// changeScheduled runs change in tx, or if that is nil in a transaction of its own. On MySQL it does so only if key has a row.
func (s *Store) changeScheduled(ctx context.Context, tx driver.Querier, key string, change func(driver.Querier) (found bool, _ error)) (found bool, err error) {
	checked := func(tx driver.Querier) (err error) {
		if err := s.checkCanScheduleIn(ctx, tx); err != nil {
			return err
		}
		if s.sql.dialect == MySQL {
			if found, err = mysqlLockScheduled(ctx, tx, key); !found {
				return err
			}
		}
		found, err = change(tx)
		return err
	}
	if tx == nil {
		err = inTx(ctx, s.db, checked)
	} else {
		err = sessionOf(ctx, tx).noteConflict(checked(tx))
	}
	switch {
	case errors.Is(err, errNotMigrated):
		return false, err
	case err != nil:
		return false, fmt.Errorf("transact: change a scheduled message: %w", err)
	}
	return found, nil
}

// Scheduled yields the waiting message that has this [Outgoing.ScheduleKey], or with an empty key
// all that wait, earliest first. It reads through tx, which may be nil. An error comes last, with
// a nil message.
//
// The loop's body can use the database. A message that is moved meanwhile can come twice, or not at all.
func (s *Store) Scheduled(ctx context.Context, tx *sql.Tx, key string) iter.Seq2[*Outgoing, error] {
	return s.scheduled(ctx, s.querier(tx), key)
}

func (s *Store) scheduled(ctx context.Context, tx driver.Querier, key string) iter.Seq2[*Outgoing, error] {
	return func(yield func(*Outgoing, error) bool) {
		var q driver.Querier = s.db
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
			page, err := scanAll(query(ctx, q, statement, args...), scanScheduled)
			if err != nil {
				yield(nil, fmt.Errorf("transact: read the scheduled messages: %w", sessionOf(ctx, q).noteConflict(err)))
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

func scanScheduled(rows driver.Rows) (*scheduledRow, error) {
	var key []byte
	var c columns
	r := new(scheduledRow)
	if err := rows.Scan(&r.seq, &key, &r.dueAt, &c.orderKey, &c.message, &c.body); err != nil {
		return nil, err
	}
	r.Outgoing, _ = c.decode() // a damaged row is listed, so that it can be cancelled
	r.ScheduleKey, r.NotBefore = string(key), time.UnixMilli(r.dueAt)
	return r, nil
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
