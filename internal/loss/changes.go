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

// A replay, a purge or a look lowers the count of a dead-letter queue as a policy
// does. So an operation tells the workers, through topology.ChangesQueue: it is a
// consumer of that queue while it runs, and adds one empty message if it removes
// letters. A worker learns both from a passive declare.

// noteTimeout bounds the wait for that message. A purge must work during an alarm.
const noteTimeout = time.Second

// An Operation announces one operation on a dead-letter queue. A failure to do so
// is ignored: the worst result is that a worker reports a loss. Its methods block
// for as long as the Session lasts.
type Operation struct {
	session   *link.Session
	deadQueue string
	out       *pipe.Pipe

	ch   *amqp.Channel // nil unless it has been announced
	note *pipe.Item    // nil unless it removes letters
}

// NewOperation returns an Operation that publishes on out, unless that is nil.
func NewOperation(s *link.Session, deadQueue string, out *pipe.Pipe) *Operation {
	return &Operation{session: s, deadQueue: deadQueue, out: out}
}

// Begin tells the workers that letters are about to be taken.
func (o *Operation) Begin() {
	q, ok := topology.ChangesQueue(o.deadQueue)
	if !ok || !o.session.CanQuote(q.Name) {
		return
	}
	ch, err := o.session.Channel()
	if err != nil {
		return
	}
	if _, err = ch.QueueDeclare(q.Name, q.Durable, false, false, false, q.Args); err == nil {
		err = ch.Qos(1, 0, false)
	}
	if err == nil {
		_, err = ch.Consume(q.Name, "", false, false, false, false, nil) // what it gets goes back at the close
	}
	if err != nil {
		_ = ch.Close()
		return
	}
	o.ch = ch
}

// Removing records that the operation removes letters. It does not wait for the broker.
func (o *Operation) Removing(ctx context.Context) {
	if o.ch == nil || o.out == nil || o.note != nil {
		return
	}
	q, _ := topology.ChangesQueue(o.deadQueue)
	if note := (&pipe.Item{Key: q.Name, Message: amqp.Publishing{MessageId: uuid.NewString()}}); o.out.Send(ctx, note) == nil {
		o.note = note
	}
}

// End tells the workers that the letters that stay are back.
func (o *Operation) End(ctx context.Context) {
	if o.note != nil {
		ctx, cancel := context.WithTimeout(ctx, noteTimeout)
		defer cancel()
		_ = o.out.Wait(ctx, o.note)
	}
	if o.ch != nil {
		_ = o.ch.Close()
	}
}

// An explanation is what the queue of changes says about a low count.
type explanation int

const (
	noOperation      explanation = iota
	operationRuns                // or there is no telling
	operationEnded               // not long ago, and removed nothing that is not accounted for
	operationRemoved             // since the last look
)

// changes is what a worker remembers of the queue of changes.
type changes struct {
	removals int
	first    string // the ID of the oldest, which is the same until the queue expires
	looked   time.Time
}

func (c *changes) explain(w *Watcher, deadQueue string) explanation {
	q, _ := topology.ChangesQueue(deadQueue)
	found, err := w.count(q.Name)
	switch {
	case topology.Missing(err), topology.Hidden(err):
		c.removals = 0
		return noOperation
	case err != nil, found.Consumers > 0:
		return operationRuns
	}
	known, first := c.removals, ""
	if found.Messages > 0 {
		first = w.firstID(q.Name)
	}
	if first != c.first || first == "" && time.Since(c.looked) > topology.ChangesLife { // it may have expired and begun again
		known = 0
	}
	if *c = (changes{found.Messages, first, time.Now()}); found.Messages > 0 && found.Messages != known {
		return operationRemoved
	}
	return operationEnded
}

// firstID returns the ID of a queue's first message, or "" if that cannot be read.
func (w *Watcher) firstID(queue string) string {
	id, _ := link.Ask(w.ctx, w.conn.Consume, func(s *link.Session) (id string, err error) {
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
