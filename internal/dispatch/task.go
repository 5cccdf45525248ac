package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/retry"
)

// A Task is one Envelope and its verdict.
type Task struct {
	envelope envelope.Envelope

	d       *Dispatcher
	epoch   *Epoch
	from    Delivery
	attempt int // the Envelope's own is the handler's to change
	size    int

	// Guarded by Dispatcher.mu.
	next    *Task
	verdict envelope.Verdict
	refusal error // why a verdict was turned down; Commit must not ack in its place
	pulled  bool
}

// Decide implements hook.Target.
func (t *Task) Decide(v envelope.Verdict) error {
	d := t.d
	if d.cfg.Auto && v.Outcome != envelope.Acked {
		return envelope.ErrAutoAcked
	}
	v, spent, err := t.resolve(v) // unlocked: it calls the user's BackOff

	d.mu.Lock()
	defer d.mu.Unlock()
	d.notice()
	switch {
	case d.cfg.Auto:
		t.verdict = v
		return nil
	case t.verdict.Outcome != envelope.Undecided:
		return envelope.ErrFinalized
	case t.epoch.ended || errors.Is(t.refusal, envelope.ErrStale):
		return envelope.ErrStale
	case d.phase == halted && v.Outcome != envelope.Acked:
		t.refusal = envelope.ErrStale
		t.release()
		return t.refusal
	case err != nil:
		t.refusal = err
		return err
	case d.phase == draining && spent:
		// The process may be closing what the handler needs. That is not worth
		// a dead letter: the next process gets the last attempt again.
		v = envelope.Verdict{Outcome: envelope.Requeued, Cause: v.Cause}
	}
	t.verdict = v
	if t.waitsInPlace() {
		t.wait()
	} else {
		t.from.Settle(v, t.attempt)
	}
	t.release()
	return nil
}

// release stops a drain from waiting for a pulled Task.
func (t *Task) release() {
	if t.pulled {
		t.pulled = false
		t.epoch.pulled--
		t.d.finish(1)
	}
}

// resolve outlives a panic in the user's BackOff or in the cause's methods: it
// also runs outside the handler, where that would end the process.
func (t *Task) resolve(v envelope.Verdict) (resolved envelope.Verdict, spent bool, err error) {
	policy := t.d.cfg.Retry
	defer func() {
		if r := recover(); r != nil {
			t.d.cfg.Log.Error("the retry policy or a handler's error panicked; using the default delays", "error", r)
			v.Cause = errors.New(fmt.Sprint(v.Cause))
			resolved, spent, err = Resolve(v, retry.Policy{MaxAttempts: policy.MaxAttempts}, t.attempt)
		}
	}()
	return Resolve(v, policy, t.attempt)
}

// Resolve applies the retry policy to a verdict on an attempt. It reports
// whether a retry became a dead letter because the attempts were spent.
func Resolve(v envelope.Verdict, policy retry.Policy, attempt int) (_ envelope.Verdict, spent bool, _ error) {
	if v.Outcome != envelope.Retried && v.Outcome != envelope.Postponed {
		return v, false, nil
	}
	if v.Delay > topology.MaxDelay {
		return v, false, fmt.Errorf("envelope: a delay of %v is beyond the broker's limit; use at most 8 years", v.Delay)
	}
	if v.Outcome == envelope.Retried {
		dead := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: v.Cause}
		if errors.As(v.Cause, new(*backoff.PermanentError)) {
			return dead, false, nil
		}
		delay, again := policy.Delay(attempt)
		if !again {
			return dead, true, nil
		}
		if v.Delay == hook.ByPolicy {
			v.Delay = delay
		}
	}
	v.Delay = max(v.Delay, topology.MinDelay)
	return v, false, nil
}

func (t *Task) waitsInPlace() bool {
	return t.d.cfg.InPlace && (t.verdict.Outcome == envelope.Retried || t.verdict.Outcome == envelope.Postponed)
}

// wait hands out the same delivery again, in a new Envelope, after the delay.
func (t *Task) wait() {
	d, attempt := t.d, t.attempt
	if t.verdict.Outcome == envelope.Retried {
		attempt++
	}
	t.epoch.waits[t] = time.AfterFunc(t.verdict.Delay, func() {
		again := new(Task)
		d.prepare(again, t.epoch, t.from)
		again.attempt, again.envelope.Attempt = attempt, attempt
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(t.epoch.waits, t)
		d.enqueue(again)
	})
}

// Verdict implements hook.Target.
func (t *Task) Verdict() envelope.Verdict {
	t.d.mu.Lock()
	defer t.d.mu.Unlock()
	return t.verdict
}

// Commit implements hook.Target.
func (t *Task) Commit(ctx context.Context) error {
	t.d.mu.Lock()
	refusal, undecided := t.refusal, t.verdict.Outcome == envelope.Undecided
	t.d.mu.Unlock()
	if undecided && refusal != nil {
		return refusal
	}
	if err := t.Decide(envelope.Verdict{Outcome: envelope.Acked}); err != nil && !errors.Is(err, envelope.ErrFinalized) {
		return err
	}
	if t.d.cfg.Auto || t.waitsInPlace() { // the broker has nothing to process
		return nil
	}
	return t.from.Commit(ctx)
}
