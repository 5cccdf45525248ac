package engine

import (
	"time"

	"github.com/ackq/ackq/envelope"
)

// A requeued message would come straight back, so it waits this long first.
const (
	FirstRequeueDelay = 100 * time.Millisecond
	LaterRequeueDelay = time.Second
)

// A wait is a wait in place: that of a Task which is PutOff or Delayed, until Task.Due.
type wait struct {
	next  *attempt    // the one that runs after it
	cause string      // for Status
	timer *time.Timer // nil until the Task is Delayed
}

// putOff prepares the next attempt of t, whose verdict is a wait in place.
func (s *Scheduler) putOff(t *Task) {
	last, next := t.current, new(attempt)
	delay := last.verdict.Delay
	t.from.Open(&next.envelope)
	switch next.envelope.Attempt = last.number; last.verdict.Outcome {
	case envelope.Retried:
		next.envelope.Attempt++
	case envelope.Requeued:
		if next.envelope.Redelivered, delay = true, FirstRequeueDelay; last != &t.first {
			delay = LaterRequeueDelay
		}
	}
	next.attach(t)
	t.Due = s.now() + delay
	s.addWait(t, &wait{next: next, cause: last.verdict.Outcome.String()})
}

// addWait records a wait in place. startWait sets its timer, once t is Delayed.
func (s *Scheduler) addWait(t *Task, w *wait) {
	t.epoch.waits[t], t.epoch.waitingSince = w, s.now()
	s.backlog.delayed++
	s.advance(t, onWait)
}

// startWait makes t, which has just become Delayed, ready when it is due.
func (s *Scheduler) startWait(t *Task) {
	s.onDelayed()
	w := t.epoch.waits[t]
	w.timer = time.AfterFunc(t.Due-s.now(), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.state == Delayed && t.epoch.waits[t] == w { // it may have been ended early, and be in its next wait
			s.endWait(t)
		}
	})
}

// endWait makes t, which is Delayed, ready for its next attempt.
func (s *Scheduler) endWait(t *Task) {
	t.current, t.Due = t.epoch.waits[t].next, 0
	s.removeWait(t)
	s.makeReady(t)
}

func (s *Scheduler) removeWait(t *Task) {
	if timer := t.epoch.waits[t].timer; timer != nil {
		timer.Stop()
	}
	delete(t.epoch.waits, t)
	s.backlog.delayed--
}
