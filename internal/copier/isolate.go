package copier

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

const isolateTimeout = 5 * time.Second

// SendToSuspects copies d to the suspects queue, with its history unchanged and the crash
// record added. It tries once, with a short timeout, because a worker waits for it.
func (c *Copier) SendToSuspects(ctx context.Context, d *amqp.Delivery, record header.Crashes, frameMax int) error {
	if blocked := c.cfg.Conn.Publish.State().Blocked; blocked != "" {
		return c.cfg.Conn.Publish.Err()
	}
	name := topology.SuspectsQueue(c.cfg.Queue).Name
	p, whole := header.Copy(d, header.Read(d, c.cfg.Queue.Name), frameMax-header.DelayRoom(name)-header.CrashesRoom)
	if !whole {
		return ErrUnsendable
	}
	record.Write(p.Headers)
	ctx, cancel := context.WithTimeout(ctx, isolateTimeout)
	defer cancel()
	return c.pipe.Publish(ctx, &pipe.Item{Key: name, Mandatory: true, Message: p})
}
