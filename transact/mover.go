package transact

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	// lookEvery limits how often a busy relay asks for the next due time.
	lookEvery = 100 * time.Millisecond

	// minMovePause lets rows that are due close together share a commit.
	minMovePause = 10 * time.Millisecond

	// maxSleep bounds a wait for the database's clock, which can be set while this process sleeps.
	maxSleep = time.Minute
)

// A mover is the part of a relay that moves due rows from ackq_scheduled to the outbox.
// The rows wait outside the outbox so that a relay of version 1 cannot see them, and so
// that they neither hold up their keys nor slow a claim.
type mover struct {
	store    *Store
	lookedAt time.Time
	dueAt    time.Time // of the next row, by this process's clock; zero if none is known
}

func (m *mover) untilDue() time.Duration {
	if m.dueAt.IsZero() {
		return math.MaxInt64
	}
	return time.Until(m.dueAt)
}

// moveDue moves one batch at most, so that other messages go out between the batches of a
// burst. A failure is only logged, since the rest of the outbox may still work.
func (m *mover) moveDue(ctx context.Context) {
	if m.untilDue() > 0 && time.Since(m.lookedAt) < lookEvery {
		return
	}
	moveCtx, cancel := detachedContext(ctx, claimTimeout)
	defer cancel()
	var err error
	if m.dueAt, err = m.look(moveCtx); err != nil && !errors.Is(err, errNotMigrated) && ctx.Err() == nil {
		m.store.log.Warn("the relay cannot move scheduled messages to the outbox; trying again", "error", err)
	}
	m.lookedAt = time.Now()
}

// look moves rows if any are due, and returns when more will be. A due row that a caller's
// transaction has locked does not count for that, and is tried again at each poll.
func (m *mover) look(ctx context.Context) (next time.Time, err error) {
	s := m.store
	if err := s.checkCanSchedule(ctx, s.db); err != nil {
		return time.Time{}, err
	}
	var untilFirst, untilNext sql.NullInt64
	if err := query(ctx, s.db, s.sql.nextDue).scanOne(&untilFirst, &untilNext); err != nil {
		return time.Time{}, err
	}
	if untilNext.Valid {
		next = time.Now().Add(max(sleepUntilPast(untilNext.Int64), minMovePause))
	}
	if untilFirst.Int64 >= 0 {
		return next, nil
	}
	switch n, err := m.moveBatch(ctx); {
	case err != nil:
		return time.Time{}, err
	case n == batchRows:
		return time.Now(), nil
	}
	return next, nil
}

// moveBatch moves the earliest due rows. Moves run one at a time, so that rows reach the outbox
// in the order of their times. Unlike a claim it commits durably: if a crash of the
// database undid it, Cancel could report true for a message that has been sent.
func (m *mover) moveBatch(ctx context.Context) (n int, err error) {
	s := m.store
	err = inTx(ctx, s.db, func(tx driver.Querier) error {
		if _, err := tx.Exec(ctx, s.sql.beginMove); err != nil {
			return err
		}
		seqs, err := scanAll(query(ctx, tx, s.sql.lockDue, batchRows), scanSeq)
		if n = len(seqs); err != nil || n == 0 {
			return err
		}
		if _, err := tx.Exec(ctx, s.sql.copyToOutbox, seqList(seqs)); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, s.sql.removeScheduled, seqList(seqs))
		return err
	})
	return n, err
}

func scanSeq(rows driver.Rows) (seq int64, err error) {
	err = rows.Scan(&seq)
	return seq, err
}

// sleepUntilPast returns how long to sleep for a time that the database says is that many milliseconds away.
func sleepUntilPast(millis int64) time.Duration {
	return time.Duration(min(millis+1, maxSleep.Milliseconds())) * time.Millisecond
}
