package transact

import (
	"context"
	"errors"
)

var errCommittedEarly = errors.New("transact: a statement of the handler committed its transaction, so only part of its writes took effect; " +
	"run no DDL, LOCK TABLES, START TRANSACTION or COMMIT in a handler, or in a procedure that it calls")

// deadLetterIfCommitted is for a transaction that ended while its handler ran. If one of MySQL's statements committed it,
// the message is in the inbox, and a retry would be acked as a duplicate with its work undone. Otherwise it returns nil.
func (s *session) deadLetterIfCommitted(ctx context.Context, handlerErr error) error {
	cause := errors.Join(errCommittedEarly, handlerErr, s.verdict.Cause)
	// A deadlock rolls back, so a row would be that of another worker, which had the same message.
	if s.hasConflict() || isConflict(cause) {
		return nil
	}
	var rows int
	if query(ctx, s.store.db, s.store.sql.countInInbox, s.name, s.id).scanOne(&rows) != nil || rows == 0 {
		return nil
	}
	s.store.log.Error("dead-lettering a message that is in the inbox", "consumer", s.name, "id", s.original.ID, "error", cause)
	return errors.Join(errCommittedEarly, s.original.DeadLetter(cause))
}
