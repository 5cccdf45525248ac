// Package loss notices that the broker has deleted one of ackq's queues, or has
// removed dead letters. A client cannot see the policy that does it, only counts.
package loss

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

// A queue is counted often just after a copy has gone to it, and then less and less.
const (
	firstPause = time.Second
	maxPause   = 30 * time.Second
)

// pausePerWatcher keeps the routine checks of an idle connection to about 13 a second, however many queues it has.
const pausePerWatcher = 150 * time.Millisecond

const advice = `run "ackq check"`

// A Watcher counts the queues that one consumer sends copies to. It is safe for concurrent use.
type Watcher struct {
	conn    *link.Conn
	log     *quiet.Logger
	journal Journal

	ctx  context.Context
	stop context.CancelFunc
}

// A Journal keeps what Status shows.
type Journal interface {
	NoteLoss(error)
	Note(error) // the latest error
}

// NewWatcher returns a Watcher that logs each loss and notes it in j.
func NewWatcher(conn *link.Conn, log *quiet.Logger, j Journal) *Watcher {
	w := &Watcher{conn: conn, log: log, journal: j}
	w.ctx, w.stop = context.WithCancel(conn.Context())
	conn.LossWatchers.Add(1)
	context.AfterFunc(w.ctx, func() { conn.LossWatchers.Add(-1) })
	return w
}

// RoutinePause returns the pause before a check that is expected to find nothing. That is
// the usual one, or longer on a connection with many queues.
func (w *Watcher) RoutinePause(usual time.Duration) time.Duration {
	return max(usual, time.Duration(w.conn.LossWatchers.Load())*pausePerWatcher)
}

// Close stops the counting.
func (w *Watcher) Close() { w.stop() }

// Deleted reports that queue, which existed, is gone. contents says what was in it.
func (w *Watcher) Deleted(queue, contents string) { w.report(deleted(queue, contents)) }

// DeletedEmpty is Deleted for a queue that had nothing to lose when it was last seen. That is no error.
func (w *Watcher) DeletedEmpty(queue string) {
	what := deleted(queue, "nothing known to be in it")
	w.log.Warn("the broker has removed a queue", "error", what)
	w.journal.NoteLoss(what)
}

func deleted(queue, contents string) error {
	return fmt.Errorf(`queue %q was deleted with %s; unless someone deleted it, the cause is a policy with "expires": %s`, queue, contents, advice)
}

func (w *Watcher) report(what error) {
	if w.ctx.Err() == nil {
		w.log.Error("the broker has removed messages or a queue", "error", what)
		w.journal.Note(what)
		w.journal.NoteLoss(what)
	}
}

// count asks the broker about a queue. It fails for a name that cannot be asked about safely.
func (w *Watcher) count(queue string) (amqp.Queue, error) {
	return link.Lookup(w.ctx, w.conn.Consume, func(s *link.Session) (amqp.Queue, error) {
		if !s.SafeInShortError(queue) {
			return amqp.Queue{}, &amqp.Error{Code: amqp.AccessRefused}
		}
		return topology.CountOn(s, queue)
	})
}

// pauseAfter returns how long to wait for the next count of a queue that has been idle for so long.
func pauseAfter(idle time.Duration) time.Duration { return min(max(idle/2, firstPause), maxPause) }

// A presence says whether a queue is known to exist. If many calls find it missing at
// once, only the first reports that.
type presence struct {
	mu         sync.Mutex
	present    bool
	generation int // how often the queue has been found missing
}

// record stores the result of a call that began in that generation of the queue, and
// reports whether the queue has just been found deleted. Call it with mu held.
func (p *presence) record(generation int, exists bool) (deleted bool) {
	if generation != p.generation {
		return false
	}
	if deleted = p.present && !exists; deleted {
		p.generation++
	}
	p.present = exists
	return deleted
}
