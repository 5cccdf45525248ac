package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// A quorum queue cancels its consumers a moment before it is missing, so it is checked several times.
const deletionChecks, deletionPause = 10, 100 * time.Millisecond

// declare makes sure that the queue exists, and returns what is known of it.
func (c *Consumer) declare(s *link.Session, q *topology.Queue, how func(*link.Session, *topology.Queue) (topology.Found, error)) (topology.Found, error) {
	if c.declarer == nil {
		err := topology.FindQueue(s, q.Name)
		switch {
		case topology.Missing(err):
			err = fmt.Errorf("%w: %q is missing and Config.NoDeclare is set; have it declared first: %w", broker.ErrNotFound, q.Name, err)
		case topology.AccessRefused(err): // the subscription will say which permission it lacks
			err = nil
		}
		return topology.Found{Queue: *q}, topology.ExplainLookup(s, q.Name, err)
	}

	found, err := how(s, q)
	if topology.Missing(err) && c.conn.RestoreSources(s, q.Bindings) { // an exchange of the Conn's may have been deleted too
		found, err = how(s, q)
	}
	switch {
	case link.Code(err) == amqp.AccessRefused:
		err = fmt.Errorf("%w; grant the permission, or set Config.NoDeclare", err)
	case found.Stream():
		err = fmt.Errorf("%q is a stream, which keeps its messages after an ack; read it with package stream", q.Name)
	}
	return found, err
}

// createPlain is the first declaration of a queue with no partitions. It would get no messages beside a partitioned one.
func (c *Consumer) createPlain(s *link.Session, q *topology.Queue) (topology.Found, error) {
	if !c.cfg.temporary() && topology.QueueMissing(s, q.Name) {
		if n, _ := partition.Count(s, q.Name); n > 0 {
			return topology.Found{}, &partition.CountError{Name: q.Name, Have: n}
		}
	}
	return c.declarer.CreateQueue(s, q)
}

// reportDeleted reports the queue and its dead-letter queue if they are gone. Call it
// before a new subscription, which declares both again and so would hide the loss.
func (q *queueSource) reportDeleted(s *link.Session) {
	c, cancelled := q.c, errors.Is(q.status.Load().err, errCancelled)
	if c.cfg.temporary() {
		return
	}
	for checks := 1; q.queueSeen; checks++ {
		if topology.QueueMissing(s, q.queue.Name) {
			q.queueSeen = false
			c.losses.Deleted(q.queue.Name, "any messages that it held")
		} else if !cancelled || checks == deletionChecks || !link.Sleep(q.ending, deletionPause) {
			break
		}
	}
	c.copier.CheckDeadLetters(s)
}

// deleteUnnamed removes a queue that nobody else could ever read. It would
// otherwise go on filling for as long as the connection lasts.
func (c *Consumer) deleteUnnamed(ctx context.Context) {
	if c.conn.Consume.Err() != nil { // it was deleted with the lost connection
		return
	}
	_, _ = link.Do(ctx, c.conn.Consume, func(s *link.Session) (int, error) {
		return 0, s.With(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(c.queue.Name, false, false, false)
			return err
		})
	})
}
