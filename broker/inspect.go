package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
)

// ErrNotFound means that a queue, a dead-letter queue or a stream does not exist.
var ErrNotFound = errors.New("broker: no such queue")

// QueueInfo is the broker's count of what a queue has.
type QueueInfo struct {
	// Ready counts the messages that wait. AMQP does not report those that are
	// delivered and not yet acked.
	Ready int

	// Consumers counts its subscriptions.
	Consumers int
}

// Inspect returns the counts of a queue, or [ErrNotFound]. It declares nothing
// and reads no message.
func (c *Conn) Inspect(ctx context.Context, queue string) (QueueInfo, error) {
	if queue == "" {
		return QueueInfo{}, errors.New("broker: Inspect needs the name of a queue")
	}
	if err := field.CheckText("the queue's name", queue); err != nil {
		return QueueInfo{}, fmt.Errorf("broker: %w", err)
	}
	info, err := link.Do(ctx, link.Of(c).Consume, func(s *link.Session) (info QueueInfo, err error) {
		err = s.With(func(ch *amqp.Channel) (err error) {
			info, err = inspect(ch, queue)
			return err
		})
		return info, err
	})
	// A queue whose node is down has the same code, and another text.
	if reply, ok := link.Reply(err); ok && reply.Code == amqp.NotFound && strings.HasPrefix(reply.Reason, "NOT_FOUND - no ") {
		return QueueInfo{}, fmt.Errorf("%w: %q; check the name and the vhost", ErrNotFound, queue)
	} else if err != nil {
		return QueueInfo{}, fmt.Errorf("broker: inspect %q: %w", queue, err)
	}
	return info, nil
}

func inspect(ch *amqp.Channel, queue string) (QueueInfo, error) {
	// RabbitMQ reports 0 for a quorum queue that is too busy to answer in this time.
	const busy, tries = 250 * time.Millisecond, 8
	for try := 1; ; try++ {
		asked := time.Now()
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err != nil || q.Messages > 0 || q.Consumers > 0 || time.Since(asked) < busy || try == tries {
			return QueueInfo{Ready: q.Messages, Consumers: q.Consumers}, err
		}
	}
}
