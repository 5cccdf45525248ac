package loss

import (
	"errors"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// A DelayQueue watches a delay queue for as long as retries wait in it. Only its
// deletion loses them: any other policy sends them back early.
type DelayQueue struct {
	w    *Watcher
	name string

	presence
	seenAt   time.Time // when it was last known to exist
	usedAt   time.Time // when a copy to it was last confirmed
	dueAt    time.Time // when the last of those copies is due
	counting bool
}

// DelayQueue returns the watch on a delay queue. It costs nothing until a copy is sent.
func (w *Watcher) DelayQueue(name string) *DelayQueue { return &DelayQueue{w: w, name: name} }

// Sending is called before a retry with that delay is published, and done with the result.
func (q *DelayQueue) Sending(delay time.Duration) (done func(error)) {
	q.mu.Lock()
	generation := q.generation
	q.mu.Unlock()
	return func(err error) {
		if errors.Is(err, pipe.ErrUnroutable) {
			q.missing(generation)
		} else if err == nil {
			q.confirmed(generation, delay)
		}
	}
}

// Missing is called when the queue has been found missing by other means.
func (q *DelayQueue) Missing() { q.Sending(0)(pipe.ErrUnroutable) }

func (q *DelayQueue) confirmed(generation int, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.record(generation, true)
	q.usedAt = time.Now()
	if q.seenAt = q.usedAt; q.usedAt.Add(delay).After(q.dueAt) {
		q.dueAt = q.usedAt.Add(delay)
	}
	if !q.counting {
		q.counting = true
		go q.watch()
	}
}

func (q *DelayQueue) missing(generation int) {
	q.mu.Lock()
	deleted, contents := q.record(generation, false), "any retries that waited in it"
	if deleted {
		if q.dueAt.After(time.Now()) {
			contents = "retries that were not due yet, and those will not run"
		}
		q.dueAt = time.Time{}
	}
	q.mu.Unlock()
	if deleted {
		q.w.Deleted(q.name, contents)
	}
}

// watch ends once the queue has been seen after the last retry was due, or is gone.
func (q *DelayQueue) watch() {
	for pause := firstPause; link.Sleep(q.w.ctx, pause); {
		q.mu.Lock()
		generation, idle := q.generation, time.Since(q.usedAt)
		q.counting = q.present && q.dueAt.After(q.seenAt)
		counting := q.counting
		q.mu.Unlock()
		if !counting {
			return
		}
		if pause = pauseAfter(idle); idle < firstPause { // each copy shows that it exists
			continue
		}
		switch _, err := q.w.count(q.name); {
		case topology.Missing(err):
			q.missing(generation)
		case err == nil, topology.AccessRefused(err):
			q.mu.Lock()
			if q.seenAt = time.Now(); err != nil {
				q.dueAt = time.Time{} // asking again would only fill the broker's log
			}
			q.mu.Unlock()
		}
	}
}
