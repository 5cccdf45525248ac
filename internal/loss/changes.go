package loss

import (
	"context"
	"time"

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
// is ignored: the worst result is that a worker reports a loss.
type Operation struct {
	conn  *link.Conn
	queue string
	ch    *amqp.Channel // nil if it could not be announced
	noted chan struct{} // closed once the message is confirmed or given up; nil if there is none
}

// Announce tells the workers that letters of deadQueue are about to be taken. It
// and End block for as long as the Session lasts.
func Announce(conn *link.Conn, s *link.Session, deadQueue string) *Operation {
	q, ok := topology.ChangesQueue(deadQueue)
	o := &Operation{conn: conn, queue: q.Name}
	if !ok || !s.CanQuote(q.Name) {
		return o
	}
	ch, err := s.Channel()
	if err != nil {
		return o
	}
	if _, err = ch.QueueDeclare(q.Name, q.Durable, false, false, false, q.Args); err == nil {
		err = ch.Qos(1, 0, false)
	}
	if err == nil {
		_, err = ch.Consume(q.Name, "", false, false, false, false, nil) // what it gets goes back at the close
	}
	if err != nil {
		_ = ch.Close()
		return o
	}
	o.ch = ch
	return o
}

// Removing records that the operation removes letters. It does not wait.
func (o *Operation) Removing() {
	if o.ch == nil || o.noted != nil {
		return
	}
	o.noted = make(chan struct{})
	go func() {
		defer close(o.noted)
		ctx, cancel := context.WithTimeout(context.Background(), noteTimeout)
		defer cancel()
		p := pipe.New(o.conn, 1)
		defer p.Abort()
		_ = p.Publish(ctx, &pipe.Item{Key: o.queue})
	}()
}

// End tells the workers that the letters that stay are back.
func (o *Operation) End() {
	if o.noted != nil {
		<-o.noted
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
	looked   time.Time
}

func (c *changes) explain(w *Watcher, deadQueue string) explanation {
	q, _ := topology.ChangesQueue(deadQueue)
	if time.Since(c.looked) > topology.ChangesLife { // it may have expired and begun again
		c.removals = 0
	}
	found, err := w.count(q.Name)
	switch {
	case topology.Missing(err), topology.Hidden(err):
		c.removals = 0
		return noOperation
	case err != nil, found.Consumers > 0:
		return operationRuns
	}
	known := c.removals
	if c.removals, c.looked = found.Messages, time.Now(); found.Messages > 0 && found.Messages != known {
		return operationRemoved
	}
	return operationEnded
}
