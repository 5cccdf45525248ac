package engine

import (
	"context"
	"slices"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
)

// An Epoch is a source's way into the Scheduler. It lasts as long as its messages can be
// settled: for one AMQP channel, or one pass over a stream. They go stale together.
type Epoch struct {
	s      *Scheduler
	rules  Rules
	ctx    context.Context
	cancel context.CancelCauseFunc

	_ CacheLinePad

	// Guarded by Scheduler.mu.
	ended        bool
	handedOut    counter
	pulled       int // of those handed out, the ones that callers of Next have
	waits        map[*Task]*wait
	waitingSince time.Duration // when the latest of those began
	holds        []*Hold
	held         fifo // the Tasks that are Held
}

// Begin starts an Epoch.
func (s *Scheduler) Begin(rules Rules) *Epoch {
	e := &Epoch{s: s, rules: rules, waits: map[*Task]*wait{}}
	e.ctx, e.cancel = context.WithCancelCause(s.ctx)
	if rules.OnlyCopy {
		s.addUnsealed(1)
	}
	return e
}

// Context ends with the Epoch, or when the Scheduler is halted.
func (e *Epoch) Context() context.Context { return e.ctx }

// Seal says that nothing more will be pushed to e. Call it once, and only if its Rules say OnlyCopy.
func (e *Epoch) Seal() { e.s.addUnsealed(-1) }

// Push queues a delivery, with t as its Task. It reports whether the backlog is full.
func (e *Epoch) Push(t *Task, from Delivery) (full bool) {
	s := e.s
	t.open(e, from)
	s.mu.Lock()
	e.queue(t)
	full, lost := s.backlog.full, s.drain.phase == halted && e.rules.OnlyCopy
	s.mu.Unlock()
	if lost {
		s.Stats.Drop(1)
	}
	return full
}

// Open and PushOpened are Push in two steps, for a source that gets many deliveries at once. Its Rules must not say OnlyCopy.
func (e *Epoch) Open(t *Task, from Delivery) { t.open(e, from) }

// PushOpened queues Tasks that have been through Open.
func (e *Epoch) PushOpened(tasks []*Task) {
	e.s.mu.Lock()
	defer e.s.mu.Unlock()
	for _, t := range tasks {
		e.queue(t)
	}
}

func (e *Epoch) queue(t *Task) {
	switch s := e.s; {
	case e.ended:
	case s.claimKey(t):
		s.makeReady(t)
	default:
		s.waitForKey(t, false)
	}
}

// An Ahead is a delivery for PushAhead.
type Ahead struct {
	Task *Task
	From Delivery
}

// PushAhead queues deliveries in front of all that wait, because they came first in the source's order.
func (e *Epoch) PushAhead(all []Ahead) {
	s := e.s
	for _, a := range all {
		a.Task.open(e, a.From)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.ended {
		return
	}
	for _, a := range slices.Backward(all) {
		t := a.Task
		switch t.ahead = true; {
		case !s.claimKey(t) && !s.takeKeyFromReady(t):
			s.waitForKey(t, true)
		case t.Due > s.now(): // an ack timeout has interrupted its wait in place
			s.makeReady(t)
		case isHeld(t):
			e.held.pushFront(t)
			s.move(t, onHold)
		default:
			s.ready.pushFront(t)
			s.move(t, onReady)
		}
	}
	s.more.Broadcast()
}

// DeadLetter is Push for a delivery that must not run. It waits for no worker and
// no key, since a handler that hangs may have them.
func (e *Epoch) DeadLetter(t *Task, from Delivery, cause error) {
	s, v := e.s, envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
	t.open(e, from)
	s.mu.Lock()
	if e.ended {
		s.mu.Unlock()
		return
	}
	if from.Settle(v, t.first.number) && s.claimKey(t) {
		s.move(t, onSettleLater)
	} else {
		s.move(t, onSettle)
	}
	s.mu.Unlock()
	s.Stats.Record(v)
}

// End makes the Tasks of e stale. Those that wait are dropped. Those that are handed
// out keep their keys until they finish. Once End returns, none of them is settled.
func (e *Epoch) End() {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.ended {
		return
	}
	e.ended = true
	e.cancel(envelope.ErrStale)
	stale := func(t *Task) bool { return t.epoch == e }
	// These go first, so that no key passes to one of them.
	for key, behind := range s.keys {
		for range behind.moveToFront(behind.len, stale) {
			s.move(behind.pop(), onStale)
		}
		s.keys[key] = behind
	}
	for range s.ready.moveToFront(s.ready.len, stale) {
		s.advance(s.ready.pop(), onStale)
	}
	for e.setHolds(nil); e.held.len > 0; {
		s.advance(e.held.pop(), onStale)
	}
	for t := range e.waits {
		s.removeWait(t)
		s.advance(t, onStale)
	}
	s.more.Broadcast()              // a Task of another Epoch may be next now
	s.addActive(-e.pulled, s.now()) // their verdicts may never come
}

// WhenFinished returns a channel that is closed as soon as no Task of e is handed out.
func (e *Epoch) WhenFinished() <-chan struct{} {
	e.s.mu.Lock()
	defer e.s.mu.Unlock()
	return e.handedOut.whenZero()
}

// Finished reports that no Task of e is handed out.
func (e *Epoch) Finished() bool { return chans.IsClosed(e.WhenFinished()) }
