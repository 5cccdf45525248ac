package copier

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/pipe"
)

// SendOwn publishes a message of ackq's own to a queue, once, and waits for the confirm.
func (c *Copier) SendOwn(ctx context.Context, queue string, m amqp.Publishing) error {
	if c.cfg.Conn.Publish.State().Blocked != "" {
		return c.cfg.Conn.Publish.Err()
	}
	return c.pipe.Publish(ctx, &pipe.Item{Key: queue, Mandatory: true, Message: m})
}
