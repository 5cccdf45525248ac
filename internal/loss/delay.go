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
	seen     time.Time // when it was last known to exist
	used     time.Time // when it last took a copy
	due      time.Time // of the last of those copies to leave
	counting bool
}

// DelayQueue returns the watch on a delay queue. It costs nothing until a copy is sent.
func (w *Watcher) DelayQueue(name string) *DelayQueue { return &DelayQueue{w: w, name: name} }

// Sending is called before a retry with that delay is published, and done with the result.
func (q *DelayQueue) Sending(delay time.Duration) (done func(error)) {
	q.mu.Lock()
	life := q.life
	q.mu.Unlock()
	return func(err error) {
		if errors.Is(err, pipe.ErrUnroutable) {
			q.missing(life)
		} else if err == nil {
			q.took(life, delay)
		}
	}
}

func (q *DelayQueue) took(life int, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.saw(life, true)
	q.used = time.Now()
	if q.seen = q.used; q.used.Add(delay).After(q.due) {
		q.due = q.used.Add(delay)
	}
	if !q.counting {
		q.counting = true
		go q.watch()
	}
}

func (q *DelayQueue) missing(life int) {
	q.mu.Lock()
	deleted, held := q.saw(life, false), "any retries that waited in it"
	if deleted {
		if q.due.After(time.Now()) {
			held = "retries that were not due yet, and those will not run"
		}
		q.due = time.Time{}
	}
	q.mu.Unlock()
	if deleted {
		q.w.Deleted(q.name, held)
	}
}

// watch ends once the queue has been seen after the last retry was due, or is gone.
func (q *DelayQueue) watch() {
	for pause := firstPause; link.Sleep(q.w.ctx, pause); {
		q.mu.Lock()
		life, idle := q.life, time.Since(q.used)
		q.counting = q.present && q.due.After(q.seen)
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
			q.missing(life)
		case err == nil, topology.Hidden(err):
			q.mu.Lock()
			if q.seen = time.Now(); err != nil {
				q.due = time.Time{} // asking again would only fill the broker's log
			}
			q.mu.Unlock()
		}
	}
}
