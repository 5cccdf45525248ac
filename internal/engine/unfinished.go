package engine

import (
	"time"

	"github.com/ackq/ackq/envelope"
)

// An Unfinished is a delivery that has been in a handler, and is not settled yet.
type Unfinished struct {
	From Delivery

	// Running is how long its handler has been running, or 0 if it waits in place.
	Running time.Duration
	Batched bool // that handler has other messages too
	Stale   bool // it is from an earlier Epoch, and its handler ignores its context

	// Attempt and Due are for Task.MinAttempt and Task.Due, when the message comes back.
	// Attempt is 0 unless it has been tried again in place, and Due unless it waits there.
	Attempt int
	Due     time.Duration
}

// Unfinished lists what ending e would interrupt, and the handlers that earlier
// Epochs have left running. It leaves out Envelopes that a caller of Next has.
func (e *Epoch) Unfinished() (all []Unfinished) {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(t *Task, u Unfinished) {
		u.From, u.Stale = t.from, t.epoch != e
		if a := t.current; a.verdict.Outcome == envelope.Retried {
			u.Attempt = a.number + 1
		} else if t.wasTried() {
			u.Attempt = a.number
		}
		all = append(all, u)
	}
	for _, r := range s.runs {
		for _, t := range r.tasks {
			if t.state == Running {
				add(t, Unfinished{Running: s.now() - r.since, Batched: len(r.tasks) > 1})
			}
		}
	}
	for t := range e.waits {
		add(t, Unfinished{Due: t.Due})
	}
	for _, t := range []*Task{s.ready.head, e.held.head} {
		for ; t != nil; t = t.next {
			if t.wasTried() && t.epoch == e {
				add(t, Unfinished{})
			}
		}
	}
	return all
}

// wasTried reports that t has had an attempt that its message does not record, here or before it came back.
func (t *Task) wasTried() bool { return t.current != &t.first || t.MinAttempt > 0 }
