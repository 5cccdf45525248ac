package transact

import (
	"context"
	"errors"
)

var errCommittedEarly = errors.New("transact: a statement of the handler committed its transaction, so only part of its writes took effect; " +
	"run no DDL, LOCK TABLES, START TRANSACTION or COMMIT in a handler, or in a procedure that it calls")

// committedEarly reports whether a transaction that ended while its handler ran was committed, as some of MySQL's
// statements do. The message is then in the inbox, and a retry would be acked as a duplicate with its work undone.
func (s *session) committedEarly(ctx context.Context, handlerErr error) bool {
	// A deadlock rolls back, so a row would be that of another worker, which had the same message.
	if s.hasConflict() || isConflict(errors.Join(handlerErr, s.verdict.Cause)) {
		return false
	}
	var rows int
	err := query(ctx, s.store.db, `SELECT count(*) FROM ackq_inbox WHERE consumer = $1 AND id = $2`, s.name, s.id).scanOne(&rows)
	return err == nil && rows > 0
}

func (s *session) deadLetterEarlyCommit(handlerErr error) error {
	cause := errors.Join(errCommittedEarly, handlerErr, s.verdict.Cause)
	s.store.log.Error("dead-lettering a message that is in the inbox", "consumer", s.name, "id", s.original.ID, "error", cause)
	return errors.Join(errCommittedEarly, s.original.DeadLetter(cause))
}
