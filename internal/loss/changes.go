package loss

import (
	"context"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// A replay, a purge or a browse lowers the count of a dead-letter queue, just as a
// policy does. So an operation tells the workers through topology.ChangesQueue. It is
// a consumer of that queue while it runs, and publishes one empty message there if it
// removes letters. A worker sees both with a passive declare.

// noticeTimeout bounds the wait for that message. A purge must work during an alarm.
const noticeTimeout = time.Second

// An Operation announces one operation on a dead-letter queue. A failure to do so
// is ignored: the worst result is that a worker reports a loss. Its methods block
// for as long as the Session lasts.
type Operation struct {
	session   *link.Session
	deadQueue string
	out       *pipe.Pipe

	ch     *amqp.Channel // nil unless it has been announced
	notice *pipe.Item    // nil unless it removes letters
}

// NewOperation returns an Operation that publishes on out, unless that is nil.
func NewOperation(s *link.Session, deadQueue string, out *pipe.Pipe) *Operation {
	return &Operation{session: s, deadQueue: deadQueue, out: out}
}

// Begin tells the workers that letters are about to be taken.
func (o *Operation) Begin() { o.ch = Announce(o.session, o.deadQueue) }

// Announce makes a new channel a consumer of the changes queue of deadQueue. It returns nil if it cannot.
func Announce(s *link.Session, deadQueue string) *amqp.Channel {
	q, ok := topology.ChangesQueue(deadQueue)
	if !ok || !s.SafeInShortError(q.Name) {
		return nil
	}
	ch, err := s.Channel()
	if err != nil {
		return nil
	}
	if _, err = ch.QueueDeclare(q.Name, q.Durable, false, false, false, q.Args); err == nil {
		err = ch.Qos(1, 0, false)
	}
	if err == nil {
		_, err = ch.Consume(q.Name, "", false, false, false, false, nil) // its deliveries are requeued at the close
	}
	if err != nil {
		_ = ch.Close()
		return nil
	}
	return ch
}

// Removing records that the operation removes letters. It does not wait for the broker.
func (o *Operation) Removing(ctx context.Context) {
	if o.ch == nil || o.out == nil || o.notice != nil {
		return
	}
	q, _ := topology.ChangesQueue(o.deadQueue)
	if notice := (&pipe.Item{Key: q.Name, Message: amqp.Publishing{MessageId: uuid.NewString()}}); o.out.Send(ctx, notice) == nil {
		o.notice = notice
	}
}

// End tells the workers that the remaining letters have been requeued.
func (o *Operation) End(ctx context.Context) {
	if o.notice != nil {
		ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
		defer cancel()
		_ = o.out.Wait(ctx, o.notice)
	}
	if o.ch != nil {
		_ = o.ch.Close()
	}
}

// An operationState is what the changes queue says about a low count.
type operationState int

const (
	noOperation      operationState = iota
	operationRunning                // or the state is unknown
	operationEnded                  // recently, with no new removal
	operationRemoved                // since the last check
)

// changesState is what a worker remembers of the changes queue.
type changesState struct {
	removals  int
	firstID   string // the ID of the oldest message, which is the same until the queue expires
	checkedAt time.Time
}

func (c *changesState) check(w *Watcher, deadQueue string) operationState {
	q, _ := topology.ChangesQueue(deadQueue)
	found, err := w.count(q.Name)
	switch {
	case topology.Missing(err), topology.AccessRefused(err):
		c.removals = 0
		return noOperation
	case err != nil, found.Consumers > 0:
		return operationRunning
	}
	known, first := c.removals, ""
	if found.Messages > 0 {
		first = w.firstID(q.Name)
	}
	if first != c.firstID || first == "" && time.Since(c.checkedAt) > topology.ChangesExpiry { // it may have expired and been declared again
		known = 0
	}
	if *c = (changesState{found.Messages, first, time.Now()}); found.Messages > 0 && found.Messages != known {
		return operationRemoved
	}
	return operationEnded
}

// firstID returns the ID of a queue's first message, or "" if that cannot be read.
func (w *Watcher) firstID(queue string) string {
	id, _ := link.Lookup(w.ctx, w.conn.Consume, func(s *link.Session) (id string, err error) {
		err = s.With(func(ch *amqp.Channel) error {
			d, ok, err := ch.Get(queue, false)
			if id = d.MessageId; ok {
				err = d.Reject(true)
			}
			return err
		})
		return id, err
	})
	return id
}
