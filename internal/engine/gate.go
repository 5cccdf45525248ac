package engine

import (
	"time"

	"github.com/ackq/ackq/envelope"
)

// A Gate is one reason for messages to wait. Its methods are called with the
// Scheduler locked, so they must not block or call the Scheduler.
type Gate interface {
	// Admit lowers how many messages may start, or leaves that as it is. It is called each time
	// a worker looks for work, even if r.N is already 0. A Gate that has set it to 0 opens by
	// Request.CloseUntil or Scheduler.Wake.
	Admit(r *Request)

	// Reason says why the Gate is closed, for Status. It is zero if the Gate is open.
	Reason(r *Request) Reason
}

// An Observer is a Gate that is also told when a Task changes its State.
type Observer interface{ Moved(t *Task, from, to State) }

// A Reviewer is a Gate that also sees each verdict, and returns the one to carry out.
type Reviewer interface {
	Review(t *Task, asked envelope.Verdict, a Action) envelope.Verdict
}

type gates struct {
	all       []Gate
	observers []Observer
	reviewers []Reviewer
}

// addGates sets up the gates, in the order in which they are asked. A Gate that is not configured is left out.
func (s *Scheduler) addGates(all []Gate) {
	cfg := &s.cfg
	if cfg.Breaker != nil {
		all = append(all, newBreakerGate(s))
	}
	all = append(all, cfg.Gates...)
	if cfg.RateLimit != nil {
		all = append(all, burstGate{cfg.RateLimit})
	}
	if cfg.BatchSize > 1 {
		all = append(all, new(batchGate))
	}
	if cfg.Pool != nil {
		s.pool = newPoolGate(s)
		all = append(all, s.pool)
	}
	if cfg.RateLimit != nil { // after all others that can close, since it takes tokens
		all = append(all, newRateGate(s))
	}
	if cfg.Pool != nil {
		all = append(all, poolReturnGate{s.pool})
	}
	s.gates.all = all
	for _, g := range all {
		if o, ok := g.(Observer); ok {
			s.gates.observers = append(s.gates.observers, o)
		}
		if r, ok := g.(Reviewer); ok {
			s.gates.reviewers = append(s.gates.reviewers, r)
		}
	}
}

// askGates asks every Gate whether n messages may start.
func (s *Scheduler) askGates(n int, now time.Duration) *Request {
	r := &s.request
	r.n, r.size, r.now, r.wakeNext, r.noWorker = n, n, now, false, false
	for _, g := range s.gates.all {
		g.Admit(r)
	}
	return r
}

// A Request asks the gates whether the first ready messages may start.
type Request struct {
	s          *Scheduler
	n          int
	size       int // of a full batch: n, but for what Only has taken off
	now        time.Duration
	wakeNext   bool // if messages start, another worker must ask about the rest
	callerLeft bool // a caller of Next has stopped waiting
	noWorker   bool // messages could start, but the shared pool has no worker for them

	timer   *time.Timer // wakes the workers at timerAt
	timerAt time.Duration
}

// N returns how many messages may start, as far as the earlier gates say.
func (r *Request) N() int { return r.n }

// Now returns the time on the Scheduler's clock.
func (r *Request) Now() time.Duration { return r.now }

// Head returns the Task that would start first. It is not nil if N is above 0.
func (r *Request) Head() *Task { return r.s.ready.head }

// Draining reports that a shutdown has begun.
func (r *Request) Draining() bool { return r.s.drain.phase != running }

// WorkerWaits reports that a worker is idle although a message is ready.
func (r *Request) WorkerWaits() bool { return r.s.meter.idle > 0 && r.Head() != nil }

// Limit lets no more than n messages start.
func (r *Request) Limit(n int) { r.n, r.size = min(r.n, n), min(r.size, n) }

// Only lets no messages start but those that match, which go first.
func (r *Request) Only(match func(*Task) bool) { r.n = r.s.ready.moveToFront(r.n, match) }

// CloseUntil lets nothing start before that time, and has the workers ask again then.
func (r *Request) CloseUntil(at time.Duration) {
	if r.n == 0 || at <= r.now {
		return
	}
	if r.n = 0; r.timer == nil {
		r.timer, r.timerAt = time.AfterFunc(at-r.now, r.s.Wake), at
	} else if r.timerAt <= r.now || at < r.timerAt {
		r.timerAt = at
		r.timer.Reset(at - r.now)
	}
}
