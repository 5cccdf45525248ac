package transact

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// Savepoints of one name nest: a release or a rollback goes to the latest.
const (
	setSavepoint      = "SAVEPOINT ackq"
	releaseSavepoint  = "RELEASE SAVEPOINT ackq"
	rollbackSavepoint = "ROLLBACK TO SAVEPOINT ackq"
)

// enclosing returns the session whose Handler was given e, or nil.
func enclosing(e *envelope.Envelope) *session {
	s, _ := hook.Attached[envelope.Verdict](e).(*session)
	return s
}

// openOn returns the session, from s outwards, that has begun a transaction on
// db and not ended it, or nil.
func (s *session) openOn(db *sql.DB) *session {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		ended := s.ended
		s.mu.Unlock()
		if s.store.db == db && s.host == nil && !ended {
			return s
		}
	}
	return nil
}

// join is begin inside the transaction of s.host, for whose locks a second one
// would wait for ever. It reports false for a duplicate.
func (s *session) join(ctx context.Context) (fresh bool, err error) {
	if s.in.Isolation != sql.LevelDefault && s.in.Isolation != s.host.in.Isolation {
		err := errors.New("a Wrap inside another on one database shares its transaction; give both the same Inbox.Isolation")
		s.store.log.Error("cannot handle the message", "consumer", s.name, "error", err)
		return false, err
	}
	if _, err := s.host.tx.ExecContext(ctx, setSavepoint); err != nil {
		return false, err
	}
	s.tx = s.host.tx
	for o := s.outer; o != nil; o = o.outer {
		if o.tx == s.tx && o.name == s.name && bytes.Equal(o.id, s.id) { // that record is this one's too
			return true, nil
		}
	}
	n, err := affected(s.tx.ExecContext(ctx, s.store.sql.record, s.name, s.id))
	if err != nil || n == 0 {
		s.rollBackToSavepoint(ctx)
	}
	return err == nil && n > 0, err
}

// release leaves the writes of s to commit with those of its host.
func (s *session) release(ctx context.Context) error {
	if _, err := s.tx.ExecContext(ctx, releaseSavepoint); err != nil {
		return fmt.Errorf("transact: commit: %w", err)
	}
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	s.host.joined = append(s.host.joined, s)
	return nil
}

// rollBackToSavepoint undoes the writes of s, or failing that the whole transaction.
func (s *session) rollBackToSavepoint(ctx context.Context) {
	for _, statement := range []string{rollbackSavepoint, releaseSavepoint} {
		if _, err := s.tx.ExecContext(ctx, statement); err != nil {
			_ = s.tx.Rollback()
			return
		}
	}
}
