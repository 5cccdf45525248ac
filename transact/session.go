package transact

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// errOvertaken is no fault of the message, which runs again with no attempt spent.
var errOvertaken = errors.New("transact: the position changed during a transaction of strict isolation")

type sessionKey struct{}

// A session is one run of a Handler. The handler gets a copy of the Envelope
// whose verdict comes here, and reaches the real one after the transaction.
type session struct {
	in        *inbox
	store     *Store
	name      string // with id, its record in the inbox
	id        []byte
	tx        *sql.Tx
	real      *envelope.Envelope
	copy      envelope.Envelope
	origin    hook.Origin
	outer     *session // the one whose Handler was given real, if any
	host      *session // the one whose transaction this one shares, if any
	published atomic.Bool

	mu       sync.Mutex
	verdict  envelope.Verdict
	unwanted bool // in Auto mode, it was given a verdict that cannot be carried out
	ended    bool
	err      error      // of the end
	joined   []*session // those that commit with this one
}

// begin records the message in a transaction. It reports false for a duplicate.
func (s *session) begin(ctx context.Context) (fresh bool, err error) {
	if s.host != nil {
		return s.join(ctx)
	}
	s.tx, err = s.in.await(ctx, s.name, s.id)
	if err != nil && s.outer != nil && ctx.Err() == nil {
		s.store.log.Warn("a Wrap inside another cannot begin; if both use one database, give them the same *sql.DB", "consumer", s.name, "error", err)
	}
	return s.tx != nil, err
}

func (s *session) run(ctx context.Context, h Handler) (err error) {
	s.copy = *s.real
	hook.Attach[envelope.Verdict](&s.copy, s)
	returned := false
	defer func() {
		if !returned { // a panic or a Goexit, which goes on
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ended, s.err = true, errors.New("transact: the handler did not return")
			s.rollBack(ctx)
		}
	}()
	err = h(context.WithValue(ctx, sessionKey{}, s), s.tx, &s.copy)
	returned = true
	if ended := s.end(ctx, err == nil); err == nil {
		return ended
	}
	return err
}

// end commits or rolls back, once, and then passes the verdict on.
func (s *session) end(ctx context.Context, succeeded bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return s.err
	}
	s.ended = true
	v := s.verdict
	if v.Outcome == envelope.Acked || v.Outcome == envelope.Undecided && s.origin.Auto && !s.unwanted {
		if succeeded {
			if s.err = s.commit(ctx); s.err == nil {
				s.err = s.real.Ack()
				return s.err
			}
		}
		if v = (envelope.Verdict{}); errors.Is(s.err, errOvertaken) {
			v.Outcome = envelope.Postponed
		}
	}
	s.rollBack(ctx)
	switch {
	case v.Outcome == envelope.Retried && v.Delay == hook.ByPolicy:
		s.err = s.real.Retry(v.Cause)
	case v.Outcome == envelope.Retried:
		s.err = s.real.RetryAfter(v.Delay, v.Cause)
	case v.Outcome == envelope.Postponed:
		s.err = s.real.Postpone(v.Delay)
	case v.Outcome == envelope.Requeued:
		s.err = s.real.Requeue()
	case v.Outcome == envelope.DeadLettered:
		s.err = s.real.DeadLetter(v.Cause)
	}
	return s.err
}

func (s *session) rollBack(ctx context.Context) {
	if s.host != nil {
		s.rollBackToSavepoint(ctx)
		return
	}
	_ = s.tx.Rollback()
}

func (s *session) commit(ctx context.Context) error {
	if s.host != nil {
		return s.release(ctx)
	}
	if err := s.raisePosition(ctx); err != nil {
		return err
	}
	if err := s.tx.Commit(); err != nil {
		return fmt.Errorf("transact: commit: %w", err)
	}
	for _, done := range append(s.joined, s) {
		if done.published.Load() {
			done.store.Wake()
		}
	}
	return nil
}

// raisePosition writes a stream's position. Only the lowest unsettled message
// moves it, so workers do not queue for its row; the inbox remembers the rest.
// An inner session never does, since the outer one may yet roll back.
func (s *session) raisePosition(ctx context.Context) error {
	row := s.origin.Row
	if row.DB != s.store.db || s.outer != nil {
		return nil
	}
	now := hook.OriginOf(s.real)
	if !now.Advances {
		return nil
	}
	if _, err := s.tx.ExecContext(ctx, s.store.sql.raise, now.Position, row.Group, row.Stream); err != nil {
		var coded interface{ SQLState() string }
		if errors.As(err, &coded) && coded.SQLState() == "40001" {
			return errOvertaken
		}
		return fmt.Errorf("transact: store the position: %w", err)
	}
	// A move from now on has to wait for the row, and so lands on top of this.
	if hook.OriginOf(s.real).Stale {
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
		if s.unwanted = true; s.outer != nil {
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
func (s *session) Origin() hook.Origin { return hook.OriginOf(s.real) }

// Verdict implements hook.Target.
func (s *session) Verdict() envelope.Verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return s.real.Verdict()
	}
	v := s.verdict
	v.Delay = max(v.Delay, 0)
	return v
}

// Commit implements hook.Target.
func (s *session) Commit(ctx context.Context) error {
	_ = s.Decide(envelope.Verdict{Outcome: envelope.Acked})
	if err := s.end(ctx, true); err != nil {
		return err
	}
	if s.real.Verdict().Outcome == envelope.Undecided { // it was rolled back, and Commit would ack
		return envelope.ErrFinalized
	}
	return s.real.Commit(ctx)
}
