package transact

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/transact/internal/driver"
)

// savepoint returns a name for each depth, because in MySQL a savepoint replaces an earlier one of the same name.
func (s *session) savepoint() string {
	depth := 0
	for o := s.outer; o != nil; o = o.outer {
		depth++
	}
	return fmt.Sprint("SAVEPOINT ackq_", depth)
}

// outerSession returns the session whose Handler was given e, or nil.
func outerSession(e *envelope.Envelope) *session {
	s, _ := hook.Attached[envelope.Verdict](e).(*session)
	return s
}

// findTxOwner returns the session, from s outwards, that has begun a transaction on
// db and not ended it, or nil.
func (s *session) findTxOwner(db driver.DB) *session {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		ended := s.ended
		s.mu.Unlock()
		if s.store.db.Native() == db.Native() && s.txOwner == nil && !ended {
			return s
		}
	}
	return nil
}

// join is begin with a savepoint in the transaction of s.txOwner. A second transaction
// would deadlock with that one. It reports false for a duplicate.
func (s *session) join(ctx context.Context) (isNew bool, err error) {
	if s.in.Isolation != sql.LevelDefault && s.in.Isolation != s.txOwner.in.Isolation {
		err := errors.New("a Wrap inside another on one database shares its transaction; give both the same Inbox.Isolation")
		s.store.log.Error("cannot handle the message", "consumer", s.name, "error", err)
		return false, err
	}
	if _, err := s.txOwner.tx.Exec(ctx, s.savepoint()); err != nil {
		return false, err
	}
	s.tx = s.txOwner.tx
	for o := s.outer; o != nil; o = o.outer {
		if o.tx.Native() == s.tx.Native() && o.name == s.name && bytes.Equal(o.id, s.id) { // an outer session has inserted the same row
			return true, nil
		}
	}
	if isNew, err = s.in.record(ctx, s.tx, s.name, s.id); !isNew {
		s.rollBackToSavepoint(ctx)
	}
	return isNew, err
}

// release releases the savepoint, so the writes of s commit with those of s.txOwner.
func (s *session) release(ctx context.Context) error {
	if _, err := s.tx.Exec(ctx, "RELEASE "+s.savepoint()); err != nil {
		return fmt.Errorf("transact: commit: %w", err)
	}
	s.txOwner.mu.Lock()
	defer s.txOwner.mu.Unlock()
	s.txOwner.joined = append(s.txOwner.joined, s)
	return nil
}

// rollBackToSavepoint undoes the writes of s, or failing that the whole transaction.
func (s *session) rollBackToSavepoint(ctx context.Context) {
	for _, verb := range []string{"ROLLBACK TO ", "RELEASE "} {
		if _, err := s.tx.Exec(ctx, verb+s.savepoint()); err != nil {
			_ = s.tx.Rollback()
			return
		}
	}
}
