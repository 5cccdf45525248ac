package loss

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// countDelay is the time from a new letter to the next count. A full queue drops
	// another letter at that moment, and a replay soon afterwards would hide that.
	countDelay = 200 * time.Millisecond

	// minEmptyTime is how long a queue must stay empty before that is reported. A quorum
	// queue with no leader is also counted as empty.
	minEmptyTime = 5 * time.Second
)

// DeadLetters watches a dead-letter queue. It tracks the minimum number of letters that must
// be there, and reports a lower count that no operation of package dlx explains.
type DeadLetters struct {
	w       *Watcher
	name    string
	restore func(context.Context) error
	sent    chan struct{}

	presence
	expected  int
	confirmed int // total of confirmed copies
	inFlight  int
	usedAt    time.Time

	// These belong to the goroutine of watch.
	countedAt time.Time // when the broker last answered
	lowSince  time.Time // zero unless the latest count was too low
	changes   changesState
}

// DeadLetters returns the watch on a dead-letter queue. restore declares it again.
func (w *Watcher) DeadLetters(name string, restore func(context.Context) error) *DeadLetters {
	return &DeadLetters{w: w, name: name, restore: restore, sent: make(chan struct{}, 1)}
}

// Start counts the queue until the Watcher is closed. exists says that it has been declared.
func (q *DeadLetters) Start(exists bool) {
	q.mu.Lock()
	q.present, q.usedAt = exists, time.Now()
	q.mu.Unlock()
	go q.watch()
}

// Sending is called before a letter is published, and done with the result.
func (q *DeadLetters) Sending() (done func(error)) {
	q.mu.Lock()
	generation := q.generation
	q.inFlight++
	q.mu.Unlock()
	return func(err error) {
		q.mu.Lock()
		q.inFlight--
		if q.usedAt = time.Now(); err == nil && generation == q.generation {
			q.confirmed++
			q.expected++
		}
		q.mu.Unlock()
		if err == nil || errors.Is(err, pipe.ErrUnroutable) {
			chans.Signal(q.sent)
		}
	}
}

// Check reports a queue that has been deleted. Call it before declaring the queue again.
func (q *DeadLetters) Check(s *link.Session) {
	q.mu.Lock()
	generation, present := q.generation, q.present
	q.mu.Unlock()
	if present && topology.QueueMissing(s, q.name) {
		q.missing(generation)
	}
}

// missing reports whether this call was the one to find the queue deleted.
func (q *DeadLetters) missing(generation int) (deleted bool) {
	q.mu.Lock()
	deleted, expected := q.record(generation, false), q.expected
	if generation == q.generation || deleted {
		q.expected = 0
	}
	q.mu.Unlock()
	switch {
	case deleted && expected > 0:
		q.w.Deleted(q.name, fmt.Sprintf("its dead letters, %d at the last count", expected))
	case deleted:
		q.w.Deleted(q.name, "any dead letters that it held")
	}
	return deleted
}

func (q *DeadLetters) watch() {
	timer := time.NewTimer(firstPause)
	defer timer.Stop()
	q.countedAt = time.Now()
	for {
		select {
		case <-timer.C:
		case <-q.sent:
			link.Sleep(q.w.ctx, countDelay)
		case <-q.w.ctx.Done():
			return
		}
		if topology.AccessRefused(q.compare()) { // asking again would only fill the broker's log
			return
		}
		q.mu.Lock()
		pause := pauseAfter(time.Since(q.usedAt))
		if q.confirmed == 0 {
			pause = q.w.RoutinePause(pause)
		}
		q.mu.Unlock()
		if !q.lowSince.IsZero() {
			pause = firstPause
		}
		timer.Reset(pause)
	}
}

// A count is the broker's answer, and how it compares with what was expected.
type count struct {
	amqp.Queue
	generation int
	missing    int // letters that must have been there, and were not
	baseline   int // the minimum that the count proves, minus DeadLetters.confirmed
}

func (q *DeadLetters) count() (c count, err error) {
	q.mu.Lock()
	generation, expected := q.generation, q.expected
	q.mu.Unlock()
	c.Queue, err = q.w.count(q.name)
	if topology.Missing(err) && q.missing(generation) && q.restore(q.w.ctx) == nil {
		return q.count()
	} else if err != nil {
		return c, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.record(generation, true)
	// A copy that was in flight during the count may be included in it, so it must not be added again.
	c.generation, c.missing, c.baseline = generation, expected-c.Messages, c.Messages-q.confirmed-q.inFlight
	return c, nil
}

// accept updates the expected count from c. Unless lower is set, it only raises it.
func (q *DeadLetters) accept(c count, lower bool) {
	q.lowSince = time.Time{}
	q.mu.Lock()
	defer q.mu.Unlock()
	if expected := c.baseline + q.confirmed; c.generation == q.generation && (lower || expected > q.expected) {
		q.expected = expected
	}
}

// compare counts the letters, and reports those that are gone.
func (q *DeadLetters) compare() error {
	c, err := q.count()
	if err != nil {
		return err
	}
	// After a long outage, an operation may have run, and its changes queue expired.
	outage := time.Since(q.countedAt) > topology.ChangesExpiry-maxPause
	if q.countedAt = time.Now(); c.missing <= 0 || outage {
		q.accept(c, outage)
		return nil
	}

	cause := q.changes.check(q.w, q.name)
	if cause == operationRunning {
		q.lowSince = time.Time{}
		return nil
	}
	consumed := c.Consumers > 0
	if c, err = q.count(); err != nil { // again, since an operation may have ended just before the check
		return err
	}
	switch wasLow := !q.lowSince.IsZero(); {
	case c.missing <= 0:
		q.accept(c, false)
	case cause == operationRemoved, consumed && cause != operationEnded:
		q.accept(c, true)
	case !wasLow && (cause == operationEnded || c.Consumers > 0 || c.Messages == 0):
		q.lowSince = time.Now()
	case c.Consumers > 0:
		q.accept(c, true)
	case c.Messages > 0 || time.Since(q.lowSince) >= minEmptyTime:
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
		q.name, c.missing, c.Messages, other, policy, advice)
}
