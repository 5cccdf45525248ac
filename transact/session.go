package transact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/transact/internal/driver"
)

var errConflict = errors.New("transact: the transaction lost a conflict with another, so the handler runs again")

type sessionKey struct{}

// A session is one run of a Handler. The handler gets a copy of the Envelope. The
// session holds its verdict, and gives it to the original when the transaction ends.
type session struct {
	in          *inbox
	store       *Store
	name        string // with id, its record in the inbox
	id          []byte
	tx          driver.Tx
	original    *envelope.Envelope
	handlerCopy envelope.Envelope
	origin      hook.Origin
	outer       *session    // the one whose Handler was given original, if any
	txOwner     *session    // the one whose transaction this one shares, if any
	enqueued    atomic.Bool // its Handler has written to the outbox

	// conflict is set if a statement of ackq's has lost against another transaction. That is not caused
	// by the message, so no verdict counts and the Handler runs again. Only the owner of the transaction has it.
	conflict atomic.Pointer[error]

	mu             sync.Mutex
	verdict        envelope.Verdict
	refusedVerdict bool // in Auto mode, it was given a verdict that cannot be carried out
	ended          bool
	err            error      // the result of end
	joined         []*session // those that commit with this one
}

// sessionOf returns the session whose Handler was given ctx and tx, or nil.
func sessionOf(ctx context.Context, tx driver.Querier) *session {
	s, _ := ctx.Value(sessionKey{}).(*session)
	for s != nil && s.tx.Native() != tx.Native() {
		s = s.outer
	}
	return s
}

// noteConflict records err if it is a conflict, and returns it. It does nothing on a nil session.
func (s *session) noteConflict(err error) error {
	if s != nil && err != nil && isConflict(err) {
		conflict := err // so that err stays on the stack
		cmp.Or(s.txOwner, s).conflict.Store(&conflict)
	}
	return err
}

func (s *session) hasConflict() bool { return cmp.Or(s.txOwner, s).conflict.Load() != nil }

// handle runs the Handler in a transaction, unless the message is a duplicate.
func (s *session) handle(ctx context.Context) error {
	switch isNew, err := s.begin(ctx); {
	case err != nil && s.hasConflict():
		return fmt.Errorf("transact: begin: %w", err)
	case err != nil:
		return postpone(s.original, fmt.Errorf("transact: begin: %w", err))
	case !isNew:
		return s.original.Ack()
	}
	if err := s.run(ctx); err != nil || s.txOwner != nil {
		return err
	}
	for _, committed := range append(s.joined, s) {
		committed.in.prune(ctx, committed.name)
	}
	return nil
}

// begin records the message in a transaction. It reports false for a duplicate.
func (s *session) begin(ctx context.Context) (isNew bool, err error) {
	if s.txOwner != nil {
		isNew, err = s.join(ctx)
		return isNew, s.noteConflict(err)
	}
	s.tx, err = s.in.beginWithRetry(ctx, s.name, s.id)
	if err != nil && s.outer != nil && ctx.Err() == nil {
		s.store.log.Warn("a Wrap inside another cannot begin; if both use one database, give them the same pool", "consumer", s.name, "error", err)
	}
	return s.tx != nil, err
}

func (s *session) run(ctx context.Context) (err error) {
	s.handlerCopy = *s.original
	hook.Attach[envelope.Verdict](&s.handlerCopy, s)
	returned := false
	defer func() {
		if !returned { // a panic or a Goexit, which is not recovered
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ended, s.err = true, errors.New("transact: the handler did not return")
			_ = s.rollBack(ctx, nil)
		}
	}()
	err = s.in.handler(context.WithValue(ctx, sessionKey{}, s), s.tx, &s.handlerCopy)
	returned = true
	if ended := s.end(ctx, err); err == nil {
		return ended
	}
	return err
}

// end commits or rolls back, once, and then passes the verdict on.
func (s *session) end(ctx context.Context, handlerErr error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return s.err
	}
	s.ended = true
	v := s.verdict
	if v.Outcome == envelope.Acked || v.Outcome == envelope.Undecided && s.origin.Auto && !s.refusedVerdict {
		if handlerErr == nil && !s.hasConflict() {
			if s.err = s.noteConflict(s.commit(ctx)); s.err == nil {
				s.err = s.original.Ack()
				return s.err
			}
		}
		v = envelope.Verdict{}
	}
	switch err := s.rollBack(ctx, handlerErr); {
	case err != nil:
		s.err = err
	case s.hasConflict():
		s.err = errConflict
	case v.Outcome == envelope.Retried && v.Delay == hook.ByPolicy:
		s.err = s.original.Retry(v.Cause)
	case v.Outcome == envelope.Retried:
		s.err = s.original.RetryAfter(v.Delay, v.Cause)
	case v.Outcome == envelope.Postponed:
		s.err = s.original.Postpone(v.Delay)
	case v.Outcome == envelope.Requeued:
		s.err = s.original.Requeue()
	case v.Outcome == envelope.DeadLettered:
		s.err = s.original.DeadLetter(v.Cause)
	}
	return s.err
}

// rollBack returns an error only if it was too late for that. It has then given the verdict.
func (s *session) rollBack(ctx context.Context, handlerErr error) error {
	if s.txOwner != nil {
		s.rollBackToSavepoint(ctx)
	} else if errors.Is(s.tx.Rollback(), errEndedEarly) {
		return s.deadLetterIfCommitted(ctx, handlerErr)
	}
	return nil
}

func (s *session) commit(ctx context.Context) error {
	if s.txOwner != nil {
		return s.release(ctx)
	}
	if err := s.advancePosition(ctx); err != nil {
		return err
	}
	if err := s.tx.Commit(); err != nil {
		return fmt.Errorf("transact: commit: %w", err)
	}
	for _, committed := range append(s.joined, s) {
		if committed.enqueued.Load() {
			committed.store.Wake()
		}
	}
	return nil
}

// advancePosition writes a stream's position. Only the lowest unsettled message
// does, so workers do not wait for its row lock; the inbox records the others.
// An inner session never does, since the outer one may still roll back.
//
// This member may have lost the partition, so the write neither lowers the position nor undoes a rewind.
func (s *session) advancePosition(ctx context.Context) error {
	row := s.origin.Row
	if row.DB != s.store.db.Native() || s.outer != nil {
		return nil
	}
	now := hook.OriginOf(s.original)
	if !now.Advances {
		return nil
	}
	if _, err := s.tx.Exec(ctx, s.store.sql.advancePosition, now.Position, row.Group, row.Stream, now.Stored); err != nil {
		return fmt.Errorf("transact: store the position: %w", err)
	}
	// A Seek or Rewind after this check waits for the row lock, and so overwrites this position.
	if hook.OriginOf(s.original).Stale {
		return envelope.ErrStale
	}
	return nil
}

// Decide implements hook.Target.
func (s *session) Decide(v envelope.Verdict) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.origin.Auto && v.Outcome != envelope.Acked:
		if s.refusedVerdict = true; s.outer != nil {
			return s.outer.Decide(v)
		}
		return envelope.ErrAutoAcked
	case s.ended, s.verdict.Outcome != envelope.Undecided:
		return envelope.ErrFinalized
	}
	s.verdict = v
	return nil
}

// Origin serves hook.OriginOf, for a Wrap inside this one.
func (s *session) Origin() hook.Origin { return hook.OriginOf(s.original) }

// Progress implements hook.Target.
func (s *session) Progress() { s.original.Progress() }

// Draining implements hook.Target.
func (s *session) Draining() <-chan struct{} { return s.original.Draining() }

// Verdict implements hook.Target.
func (s *session) Verdict() envelope.Verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return s.original.Verdict()
	}
	v := s.verdict
	v.Delay = max(v.Delay, 0)
	return v
}

// Commit implements hook.Target.
func (s *session) Commit(ctx context.Context) error {
	_ = s.Decide(envelope.Verdict{Outcome: envelope.Acked})
	if err := s.end(ctx, nil); err != nil {
		return err
	}
	if s.original.Verdict().Outcome == envelope.Undecided { // it was rolled back, and Commit would ack
		return envelope.ErrFinalized
	}
	return s.original.Commit(ctx)
}
