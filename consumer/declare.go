package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A quorum queue cancels its consumers a moment before it is missing, so it is checked several times.
const deletionChecks, deletionPause = 10, 100 * time.Millisecond

// declare makes sure that the queue exists, and returns what is known of it.
func (c *Consumer) declare(s *link.Session, how func(*topology.Declarer, *link.Session, *topology.Queue) (topology.Found, error)) (topology.Found, error) {
	if c.declarer == nil {
		err := topology.FindQueue(s, c.queue.Name)
		switch {
		case topology.Missing(err):
			err = fmt.Errorf("%w: %q is missing and Config.NoDeclare is set; have it declared first: %w", broker.ErrNotFound, c.queue.Name, err)
		case topology.AccessRefused(err): // the subscription will say which permission it lacks
			err = nil
		}
		return topology.Found{Queue: c.queue}, topology.ExplainLookup(s, c.queue.Name, err)
	}

	found, err := how(c.declarer, s, &c.queue)
	if topology.Missing(err) && c.conn.RestoreSources(s, c.queue.Bindings) { // an exchange of the Conn's may have been deleted too
		found, err = how(c.declarer, s, &c.queue)
	}
	switch {
	case link.Code(err) == amqp.AccessRefused:
		err = fmt.Errorf("%w; grant the permission, or set Config.NoDeclare", err)
	case found.Stream():
		err = fmt.Errorf("%q is a stream, which keeps its messages after an ack; read it with package stream", c.queue.Name)
	}
	return found, err
}

// reportDeleted reports the queue and its dead-letter queue if they are gone. Call it
// before a new subscription, which declares both again and so would hide the loss.
func (q *queueSource) reportDeleted(s *link.Session) {
	c, cancelled := q.c, errors.Is(q.status.Load().err, errCancelled)
	if c.cfg.temporary() {
		return
	}
	for checks := 1; q.queueSeen; checks++ {
		if topology.QueueMissing(s, c.queue.Name) {
			q.queueSeen = false
			c.losses.Deleted(c.queue.Name, "any messages that it held")
		} else if !cancelled || checks == deletionChecks || !link.Sleep(c.runner.Closing(), deletionPause) {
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
