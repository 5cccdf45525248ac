package dispatch

import (
	"time"

	"github.com/ackq/ackq/envelope"
)

// An Unfinished is a delivery that has been in a handler, and that the source
// still has to settle.
type Unfinished struct {
	From Delivery

	// Running is how long its handler has been running, or 0 if it waits in place.
	Running time.Duration
	Batched bool // that handler has other messages too
	Stale   bool // it is from an earlier Epoch, and its handler ignores its context

	// Attempt is the one that is running or is next, if some were spent in place.
	Attempt int

	// Due is when its wait in place would have ended, by the Dispatcher's clock, or 0.
	Due time.Duration
}

// Unfinished lists what ending e would cut short, and the handlers that earlier
// Epochs have left running. It leaves out Envelopes that a caller of Next has.
func (d *Dispatcher) Unfinished(e *Epoch) (all []Unfinished) {
	d.mu.Lock()
	defer d.mu.Unlock()
	add := func(t *Task, u Unfinished) {
		u.From, u.Stale = t.from, t.epoch != e
		if t.verdict.Outcome == envelope.Retried {
			u.Attempt = t.attempt + 1
		} else if t != t.first {
			u.Attempt = t.attempt
		}
		all = append(all, u)
	}
	for _, w := range d.workers {
		for _, t := range w.tasks {
			if t != nil && t.verdict.Outcome == envelope.Undecided {
				add(t, Unfinished{Running: d.now() - w.since, Batched: len(w.tasks) > 1})
			}
		}
	}
	for t, wait := range e.waits {
		add(t, Unfinished{Due: wait.due})
	}
	for t := d.ready.head; t != nil; t = t.next {
		if t != t.first && t.epoch == e {
			add(t, Unfinished{})
		}
	}
	return all
}

// resumeWait makes t, which has its key, wait until t.Due. It reports false if that has passed.
func (d *Dispatcher) resumeWait(t *Task) bool {
	left := t.Due - d.now()
	if t.Due = 0; left <= 0 {
		return false
	}
	d.uncount(t)
	t.offerAfter(left, t, "put off")
	return true
}

// DeadLetter is Push for a delivery that must not run. It waits for no worker and
// no key, since a handler that hangs may have them. If its key is free, it holds
// that until Task.Parked.
func (d *Dispatcher) DeadLetter(t *Task, e *Epoch, from Delivery, cause error) {
	d.open(t, e, from)
	v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
	d.mu.Lock()
	if e.ended {
		d.mu.Unlock()
		return
	}
	d.noteHandover(t)
	if _, taken := d.keys[t.key]; t.ordered() && !taken {
		d.claimKey(t)
		t.parking, t.pins = true, 1
	}
	t.from.Settle(v, t.attempt)
	d.mu.Unlock()
	d.Record(v)
}

// untilUnbatched returns how many of the first n Tasks can share a batch.
func (q *fifo) untilUnbatched(n int) int {
	for i, t := 0, q.head; i < n && t != nil; i, t = i+1, t.next {
		if t.first.Unbatched {
			return max(i, 1)
		}
	}
	return n
}
