package copier

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/pipe"
)

// SendNote publishes a JSON body to a queue, once, and waits for the confirm.
func (c *Copier) SendNote(ctx context.Context, queue string, body []byte) error {
	if c.cfg.Conn.Publish.State().Blocked != "" {
		return c.cfg.Conn.Publish.Err()
	}
	note := amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}
	return c.pipe.Publish(ctx, &pipe.Item{Key: queue, Mandatory: true, Message: note})
}
