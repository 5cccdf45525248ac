package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// maxSilence is how long a queue keeps its old counts while the broker does not answer for it.
	maxSilence = 5 * time.Second

	// pauseGrace is how long workers have to follow a pause, before their subscriptions count as trouble.
	pauseGrace = 3 * time.Second
)

// A tracked is one queue of a Monitor.
type tracked struct {
	name      string
	deadQueue string
	job       job[queueResult]

	// Only the job uses these.
	count  *pollingCounter
	target failure // of the last attempt to find it
	held   heldLetters

	// Only a reading uses these.
	last     result[queueResult]
	history  history
	pausedAt time.Time // when it was seen to become paused
}

// newTracked takes "" for the usual dead-letter queue.
func newTracked(conn *broker.Conn, name, deadQueue string) *tracked {
	return &tracked{name: name, deadQueue: cmp.Or(deadQueue, topology.DeadQueue(name)), count: newPollingCounter(conn)}
}

// A queueResult is what the broker has said about one queue.
type queueResult struct {
	target
	status *Status // nil for a bare stream
	err    error
	paused bool

	// noQueue says that a stream's group has no queue for replayed letters, and so only dead letters to count.
	noQueue bool

	// plain is the plain queue that has the name of a partitioned one. Its numbers are in status too.
	plain *Status
}

// mayHaveWorkers is false for a queue that is missing, since asking for its workers would declare an exchange.
func (r *queueResult) mayHaveWorkers() bool {
	return r.name != "" && r.kind != bareStream && !errors.Is(r.err, broker.ErrNotFound)
}

func (t *tracked) start(ctx context.Context, b *batch, r round, observer *remote.Observer) {
	t.job.start(ctx, b, func(ctx context.Context) queueResult {
		result := t.read(ctx, r)
		if s := result.status; s != nil && s.DeadLetters != nil {
			*s.DeadLetters = t.held.correct(ctx, t.count, t.deadQueue, *s.DeadLetters)
		}
		if result.mayHaveWorkers() {
			result.paused, _ = observer.Paused(ctx, t.name) // a user who may not look sees the counts all the same
		}
		return result
	})
}

func (t *tracked) read(ctx context.Context, r round) (result queueResult) {
	t.count.round = r
	result.err = t.find(ctx, r)
	if result.target = t.count.target; result.kind == bareStream {
		return result
	}
	if result.err != nil { // its dead letters may have outlasted it
		result.status = &Status{}
		if dead, err := t.count.queue(ctx, t.deadQueue); err == nil {
			result.status.DeadLetters = &dead.Ready
		}
		return result
	}
	reader := statusReader{t.count, StatusOptions{Partitioned: result.kind == partitionedQueue}}
	if t.deadQueue != topology.DeadQueue(t.name) {
		reader.DeadLetterQueue = t.deadQueue
	}
	if result.status, result.err = reader.read(ctx, t.name); result.err == nil && result.plainToo {
		result.plain, result.err = reader.addPlain(ctx, result.status)
	}
	switch {
	case !errors.Is(result.err, broker.ErrNotFound):
	case result.status.Suspects != nil: // it was counted, so only its dead-letter queue is missing
		result.err = nil
	case result.kind == streamGroup:
		result.err, result.noQueue = nil, true
	default: // it may come back as another kind
		t.target.record(result.err)
		t.count.reset(target{name: t.name})
	}
	return result
}

// find sets the counter's target, or returns why there is none.
func (t *tracked) find(ctx context.Context, r round) error {
	listed, ok := r.listing.target(t.name)
	switch found := t.count.target.name != "" && t.target.err == nil; {
	case ok && (found || r.listing.at.After(t.target.at)):
		if t.target.record(nil); !found || listed != t.count.target {
			t.count.reset(listed)
		}
		return nil
	case found, !t.target.due(r, false):
		return t.target.err
	}
	found, err := findTarget(ctx, t.count.conn, t.name)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if t.count.record(ctx, &t.target, t.name, err); err == nil || t.count.target.name == "" {
		t.count.reset(found)
	}
	return t.target.err
}

// update adds the job's result to the history, if it is new, and returns the queue without its workers and troubles.
func (t *tracked) update(now time.Time, r round, delays delaysResult) Queue {
	last, running := t.job.result()
	switch {
	case running > maxSilence || running > 0 && r.only():
		t.last.value.status, t.last.value.err = nil, fmt.Errorf("%w: the broker does not answer for %q; see whether its node is down or overloaded", broker.ErrUnavailable, t.name)
		t.history = t.history.add(Sample{At: now})
	case last.ended.After(t.last.ended):
		if last.value.paused && !t.last.value.paused && !t.last.ended.IsZero() {
			t.pausedAt = now
		}
		t.last = last
		t.history = t.history.add(Sample{now, last.value.counts(delays)})
	}
	seen := &t.last.value
	q := Queue{
		Name: t.name, DeadLetterQueue: t.deadQueue, Stream: seen.kind == streamGroup || seen.kind == bareStream,
		Partitions: seen.partitions, Paused: seen.paused, Err: seen.err, History: slices.Clip(t.history),
	}
	if len(t.history) > 0 {
		q.Counts = t.history[len(t.history)-1].Counts
	}
	return q
}

// counts returns numbers of their own, so that a history does not keep each Status alive.
func (r *queueResult) counts(delays delaysResult) (c Counts) {
	s := r.status
	if s == nil {
		return c
	}
	if c.Dead = clone(s.DeadLetters); r.err != nil || r.noQueue {
		return c
	}
	c.Ready, c.Consumers, c.Suspects = clone(&s.Ready), clone(&s.Consumers), clone(s.Suspects)
	if retries, scheduled, ok := delays.total(r.queues()); ok {
		c.Retrying, c.Scheduled = sum(s.Retrying, &retries), &scheduled
	}
	return c
}

func clone(n *int) *int { return sum(n, new(int)) }

func (t *tracked) facts(now time.Time, findings []check.Finding) facts {
	f := facts{queueResult: t.last.value, justPaused: now.Sub(t.pausedAt) < pauseGrace}
	for _, finding := range findings {
		if finding.Level == check.Danger && (t.owns(finding.Queue) || slices.ContainsFunc(finding.Others, t.owns)) {
			f.dangers = append(f.dangers, finding)
		}
	}
	return f
}

// owns reports whether name is the queue, one of its partitions, its stream, or related to one of those.
func (t *tracked) owns(name string) bool {
	owner, whole := ownerOf(name), t.name
	if name == t.deadQueue || owner == t.name {
		return true
	}
	if t.last.value.kind == streamGroup {
		whole, _, _ = splitGroup(t.name)
	}
	i, ok := partition.Layout{Name: whole}.Number(owner)
	return owner == whole || ok && i < t.last.value.partitions
}
