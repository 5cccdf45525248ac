package loss

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// afterLetter is how soon a new letter is followed by a count. A full queue drops
	// another at that moment, and a replay soon afterwards would hide that.
	afterLetter = 200 * time.Millisecond

	// A quorum queue with no leader counts as empty, so an empty one must stay so for this long.
	emptyFor = 5 * time.Second
)

// DeadLetters watches a dead-letter queue. It keeps the least number of letters that
// must be there, and reports a lower count that no operation of package dlx explains.
type DeadLetters struct {
	w       *Watcher
	name    string
	restore func(context.Context) error
	sent    chan struct{}

	presence
	least     int
	confirmed int // copies, in all
	inFlight  int
	used      time.Time

	// These belong to the goroutine of watch.
	counted    time.Time // when the broker last answered
	shortSince time.Time // zero unless the latest count was too low
	changes    changes
}

// DeadLetters returns the watch on a dead-letter queue. restore declares it again.
func (w *Watcher) DeadLetters(name string, restore func(context.Context) error) *DeadLetters {
	return &DeadLetters{w: w, name: name, restore: restore, sent: make(chan struct{}, 1)}
}

// Start counts the queue until the Watcher is closed. exists says that it has been declared.
func (q *DeadLetters) Start(exists bool) {
	q.mu.Lock()
	q.present, q.used = exists, time.Now()
	q.mu.Unlock()
	go q.watch()
}

// Sending is called before a letter is published, and done with the result.
func (q *DeadLetters) Sending() (done func(error)) {
	q.mu.Lock()
	life := q.life
	q.inFlight++
	q.mu.Unlock()
	return func(err error) {
		q.mu.Lock()
		q.inFlight--
		if q.used = time.Now(); err == nil && life == q.life {
			q.confirmed++
			q.least++
		}
		q.mu.Unlock()
		if err == nil || errors.Is(err, pipe.ErrUnroutable) {
			select {
			case q.sent <- struct{}{}:
			default:
			}
		}
	}
}

// Check reports a queue that has been deleted. Call it before declaring the queue again.
func (q *DeadLetters) Check(s *link.Session) {
	q.mu.Lock()
	life, present := q.life, q.present
	q.mu.Unlock()
	if present && topology.QueueMissing(s, q.name) {
		q.missing(life)
	}
}

// missing reports whether this call was the one to find the queue deleted.
func (q *DeadLetters) missing(life int) (deleted bool) {
	q.mu.Lock()
	deleted, least := q.saw(life, false), q.least
	if life == q.life || deleted {
		q.least = 0
	}
	q.mu.Unlock()
	switch {
	case deleted && least > 0:
		q.w.Deleted(q.name, fmt.Sprintf("its dead letters, %d at the last count", least))
	case deleted:
		q.w.Deleted(q.name, "any dead letters that it held")
	}
	return deleted
}

func (q *DeadLetters) watch() {
	timer := time.NewTimer(firstPause)
	defer timer.Stop()
	q.counted = time.Now()
	for {
		select {
		case <-timer.C:
		case <-q.sent:
			link.Sleep(q.w.ctx, afterLetter)
		case <-q.w.ctx.Done():
			return
		}
		if topology.Hidden(q.compare()) { // asking again would only fill the broker's log
			return
		}
		q.mu.Lock()
		pause := pauseAfter(time.Since(q.used))
		q.mu.Unlock()
		if !q.shortSince.IsZero() {
			pause = firstPause
		}
		timer.Reset(pause)
	}
}

// A count is the broker's answer, and how it compares with what was expected.
type count struct {
	amqp.Queue
	life    int
	lacking int // letters that must have been there, and were not
	least   int // what the count proves, less DeadLetters.confirmed
}

func (q *DeadLetters) count() (c count, err error) {
	q.mu.Lock()
	life, least := q.life, q.least
	q.mu.Unlock()
	c.Queue, err = q.w.count(q.name)
	if topology.Missing(err) && q.missing(life) && q.restore(q.w.ctx) == nil {
		return q.count()
	} else if err != nil {
		return c, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.saw(life, true)
	// A copy that was on its way during the count may be in it, so must not be added to it.
	c.life, c.lacking, c.least = life, least-c.Messages, c.Messages-q.confirmed-q.inFlight
	return c, nil
}

// accept takes c as the truth from now on. Unless lower is set, it only raises what is expected.
func (q *DeadLetters) accept(c count, lower bool) {
	q.shortSince = time.Time{}
	q.mu.Lock()
	defer q.mu.Unlock()
	if least := c.least + q.confirmed; c.life == q.life && (lower || least > q.least) {
		q.least = least
	}
}

// compare counts the letters, and reports those that are gone.
func (q *DeadLetters) compare() error {
	c, err := q.count()
	if err != nil {
		return err
	}
	// After a long outage, an operation may have come and gone without a trace.
	outage := time.Since(q.counted) > topology.ChangesLife-maxPause
	if q.counted = time.Now(); c.lacking <= 0 || outage {
		q.accept(c, outage)
		return nil
	}

	cause := q.changes.explain(q.w, q.name)
	if cause == operationRuns {
		q.shortSince = time.Time{}
		return nil
	}
	consumed := c.Consumers > 0
	if c, err = q.count(); err != nil { // again, since an operation may have ended just before the look
		return err
	}
	switch short := !q.shortSince.IsZero(); {
	case c.lacking <= 0:
		q.accept(c, false)
	case cause == operationRemoved, consumed && cause != operationEnded:
		q.accept(c, true)
	case !short && (cause == operationEnded || c.Consumers > 0 || c.Messages == 0):
		q.shortSince = time.Now()
	case c.Consumers > 0:
		q.accept(c, true)
	case c.Messages > 0 || time.Since(q.shortSince) >= emptyFor:
		q.accept(c, true)
		q.w.report(q.describe(c))
	}
	return nil
}

func (q *DeadLetters) describe(c count) error {
	policy, other := `"max-length" or "max-length-bytes", or "message-ttl" or "delivery-limit"`, ""
	if c.Messages == 0 {
		policy, other = `"message-ttl" or "delivery-limit", or a small "max-length-bytes"`, ", or the queue has no leader"
	}
	return fmt.Errorf("queue %q lacks at least %d of its dead letters, and has %d; unless another client took them%s, the cause is a policy with %s: %s",
		q.name, c.lacking, c.Messages, other, policy, advice)
}
