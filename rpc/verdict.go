package rpc

import (
	"context"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// This file makes a request the hook.Target of the Envelope that its handler gets. An ack that
// has a reply is held until the reply is sent. Every other verdict is passed on at once.

// setReply stores the reply that the next ack is for.
func (r *request) setReply(m *envelope.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reply != nil || r.returned {
		return envelope.ErrFinalized
	}
	r.reply = m
	return nil
}

// Decide implements hook.Target.
func (r *request) Decide(v envelope.Verdict) error {
	r.deciding.Lock()
	defer r.deciding.Unlock()
	if held, err := r.hold(v); held {
		return err
	}
	switch e := r.original; {
	case v.Outcome == envelope.Acked:
		return e.Ack()
	case v.Outcome == envelope.Retried && v.Delay == hook.ByPolicy:
		return e.Retry(v.Cause)
	case v.Outcome == envelope.Retried:
		return e.RetryAfter(v.Delay, v.Cause)
	case v.Outcome == envelope.Postponed:
		return e.Postpone(v.Delay)
	case v.Outcome == envelope.Requeued:
		return e.Requeue()
	default:
		return e.DeadLetter(v.Cause)
	}
}

// hold reports whether v must not be passed on, and if so what Decide returns.
func (r *request) hold(v envelope.Verdict) (held bool, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.auto && v.Outcome != envelope.Acked:
		r.refusedCause = v.Cause
	case r.ackHeld && !r.auto:
		return true, envelope.ErrFinalized
	case v.Outcome == envelope.Acked && r.reply != nil && !r.returned && (r.auto || r.original.Verdict().Outcome == envelope.Undecided):
		r.ackHeld = true
		return true, nil
	}
	return false, nil
}

// Verdict implements hook.Target.
func (r *request) Verdict() envelope.Verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := r.original.Verdict()
	if v.Outcome == envelope.Undecided && r.ackHeld {
		v.Outcome = envelope.Acked
	}
	return v
}

// Commit implements hook.Target.
func (r *request) Commit(ctx context.Context) error {
	r.mu.Lock()
	held := r.ackHeld
	r.mu.Unlock()
	if held {
		if err := r.replyAndAck(ctx); err != nil {
			return err
		}
	}
	return r.original.Commit(ctx)
}

// Origin implements hook.Target.
func (r *request) Origin() hook.Origin { return hook.OriginOf(r.original) }

// Progress implements hook.Target.
func (r *request) Progress() { r.original.Progress() }

// Draining implements hook.Target.
func (r *request) Draining() <-chan struct{} { return r.original.Draining() }
