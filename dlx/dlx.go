// Package dlx counts, browses, replays and purges dead letters: the messages that a
// consumer dead-lettered, and those that the broker dead-lettered itself.
//
// AMQP cannot look into a queue, so an operation takes the letters without acking them and requeues
// those that stay. Until it returns they are invisible to everyone else, other operations included.
//
// An operation covers as many letters as there were when it started, oldest
// first, in bounded memory. One that is interrupted loses nothing and can be run
// again. When its context ends it takes up to half a second more to remove the
// letters that it has dealt with.
package dlx

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Config says whose dead letters to work on.
type Config struct {
	// Queue is the queue that the messages failed in. It is required. The letters of a
	// partitioned queue are those of all its partitions, also under an earlier count.
	Queue string

	// DeadLetterQueue is the queue that holds the dead letters. Empty means Queue +
	// ".dlq". Several queues may share it.
	//
	// Every operation but Len counts as a delivery. Near the queue's delivery limit, which is 20 by
	// default on RabbitMQ 4, an operation replaces the letters with new copies. That needs configure
	// and write permission, and [broker.Conn.DeclareQueue] avoids it by lifting the limit.
	DeadLetterQueue string
}

// A Filter selects letters. The zero value selects all those of [Config.Queue].
type Filter struct {
	// Match reports whether to select a letter. Nil selects each one. It runs
	// on the caller's goroutine, once for each letter, so it can also pace an
	// operation or show its progress.
	Match func(*Letter) bool

	// Limit ends the operation once it has selected this many. Zero means no limit.
	Limit int

	// AllQueues also considers the letters of other queues that share the
	// dead-letter queue, and those of unknown origin.
	AllQueues bool

	// AllowHeaderLoss lets Replay and Purge take letters that are [Letter.Unreadable].
	// Replay sends them without the headers that cannot be read. Otherwise both
	// leave them, without counting them toward Limit, and return [ErrUnreadable].
	AllowHeaderLoss bool
}

// A Queue is a dead-letter queue. It holds nothing between calls, and is safe
// for concurrent use.
type Queue struct {
	conn   *link.Conn
	name   string
	source string // Config.Queue
}

// New returns the dead-letter queue that cfg describes, or [broker.ErrNotFound]. It
// declares nothing. After New returns, ctx has no effect on the Queue.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (*Queue, error) {
	name := cmp.Or(cfg.DeadLetterQueue, topology.DeadQueue(cfg.Queue))
	switch {
	case conn == nil:
		return nil, errors.New("dlx: conn is nil; get one from broker.Dial")
	case cfg.Queue == "":
		return nil, errors.New("dlx: Config.Queue is empty; name the queue that the messages failed in")
	case cfg.Queue == name:
		return nil, errors.New("dlx: Config.DeadLetterQueue equals Config.Queue; name the queue that its dead letters go to")
	}
	if err := cmp.Or(field.CheckText("Config.Queue", cfg.Queue), field.CheckText("Config.DeadLetterQueue", name)); err != nil {
		return nil, fmt.Errorf("dlx: %w", err)
	}
	q := &Queue{conn: handle.Link(conn), name: name, source: cfg.Queue}
	if _, err := link.Lookup(ctx, q.conn.Consume, func(s *link.Session) (struct{}, error) {
		return struct{}{}, topology.ExplainLookup(s, name, topology.FindQueue(s, name))
	}); err != nil {
		return nil, q.explain("inspect", err)
	}
	return q, nil
}

// Len returns the broker's count of the letters that wait, whichever queue they
// failed in. It reads none of them, so it is the call to monitor with.
//
// On RabbitMQ 4.2.6 and 4.3.0 it returns [broker.ErrNoPermission] to a user without
// configure permission. The other operations do not need that.
func (q *Queue) Len(ctx context.Context) (int, error) {
	_, n, err := q.inspect(ctx)
	return n, q.explain("inspect", err)
}

// Count returns how many letters f selects. It reads them as Browse does; with
// an error, it returns the count so far.
func (q *Queue) Count(ctx context.Context, f Filter) (n int, err error) {
	err = q.scanAndReserve(ctx, f, viewer(func(*Letter) bool { n++; return true }))
	return n, q.explain("count", err)
}

// Browse yields the letters that f selects and leaves them all in place. An
// error comes last, with a nil Letter. The Letters are the caller's to keep.
//
// To keep a quorum queue in order, a loop that stops early still has to pass
// over every letter that was browsed before.
func (q *Queue) Browse(ctx context.Context, f Filter) iter.Seq2[*Letter, error] {
	return func(yield func(*Letter, error) bool) {
		more := true
		err := q.scanAndReserve(ctx, f, viewer(func(l *Letter) bool {
			l.Body = bytes.Clone(l.Body) // the letter may have to be renewed
			more = yield(l, nil)
			return more
		}))
		if err != nil && more {
			yield(nil, q.explain("browse", err))
		} else if errors.As(err, new(renewalError)) {
			q.conn.Log.Error("dead letters are at risk", "queue", q.name, "error", err)
		}
	}
}

// Replay sends each letter that f selects back to the queue that it failed in,
// and to no other. It arrives as a first attempt, with its original exchange and
// routing key, and is removed only after the broker has confirmed it.
//
// In a partitioned queue it goes to the partition of its key under the present count,
// behind the messages that wait there.
//
// Replay returns how many were confirmed, even with an error. It stops at one
// that fails, with an error that matches publisher.ErrUnroutable or
// publisher.ErrRefused. After a lost connection the last letters sent may be in
// both queues.
func (q *Queue) Replay(ctx context.Context, f Filter) (int, error) {
	return q.replay(ctx, "replay", f, func(r *replayer) action { return r })
}

// replay scans with the action that wrap makes of a replayer.
func (q *Queue) replay(ctx context.Context, verb string, f Filter, wrap func(*replayer) action) (int, error) {
	reserved, err := q.conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return 0, q.explain(verb, err)
	}
	defer reserved.Release()
	r := newReplayer(q, verb)
	defer r.pipe.Abort()
	err = q.scan(ctx, f, wrap(r), r.pipe, r.finder)
	return r.confirmed, q.explain(verb, cmp.Or(err, r.withoutQueueError()))
}

// Purge deletes the letters that f selects, permanently. It returns how many, even with an
// error. After a lost connection, the last window of them may or may not be deleted.
func (q *Queue) Purge(ctx context.Context, f Filter) (int, error) {
	p := new(purger)
	err := q.scanAndReserve(ctx, f, p)
	return p.removed, q.explain("purge", err)
}

// inspect returns a live Session and the number of letters that wait.
func (q *Queue) inspect(ctx context.Context) (*link.Session, int, error) {
	type result struct {
		session *link.Session
		letters int
	}
	r, err := link.Lookup(ctx, q.conn.Consume, func(s *link.Session) (result, error) {
		r := result{session: s}
		err := s.With(func(ch *amqp.Channel) (err error) {
			r.letters, err = ready(ch, q.name)
			return topology.ExplainLookup(s, q.name, err)
		})
		return r, err
	})
	return r.session, r.letters, err
}

// explain turns what stopped an operation into the error that users see.
func (q *Queue) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case topology.Missing(err):
		return fmt.Errorf("%w: %q; check the name and the vhost, or start the consumer of %q, which declares it: %w",
			broker.ErrNotFound, q.name, q.source, err)
	}
	return fmt.Errorf("dlx: %s %q: %w", verb, q.name, topology.ExplainDown(err))
}
