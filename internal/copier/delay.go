package copier

import (
	"context"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/topology"
)

// delayInTier sends a retry to one of its queue's own delay queues.
func (c *Copier) delayInTier(ctx context.Context, d *amqp.Delivery, h header.History, delay time.Duration, frameMax int) error {
	q := topology.DelayQueue(h.Queue, topology.Tier(delay))
	if d.Priority > topology.NormalPriority {
		q = c.forHighPriority(ctx, q, topology.HighDelayQueue(h.Queue, topology.Tier(delay)))
	}
	p, whole := header.Copy(d, h, frameMax-header.DelayRoom(q.Name)-header.DueRoom)
	if !whole {
		return fmt.Errorf("%w: its headers leave no room for an attempt count", ErrUnsendable)
	}
	p.Expiration = strconv.FormatInt(topology.Millis(delay), 10)
	header.WriteDue(p.Headers, delay)

	t := c.tier(q)
	defer t.addWaiter()()
	to := func() address { return address{key: q.Name, retry: true} }
	return c.deliver(ctx, t, to, &p, func() func(error) { return c.watch(q.Name).Sending(delay) })
}

func (c *Copier) tier(q topology.Queue) *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, ok := c.tiers[q.Name]
	if !ok {
		t = newRoute(func(ctx context.Context) error { return c.declareQueue(ctx, &q) })
		c.tiers[q.Name] = t
	}
	return t
}

// watch returns what notices that a delay queue has been deleted.
func (c *Copier) watch(queue string) *loss.DelayQueue {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches[queue] == nil {
		c.watches[queue] = c.cfg.Losses.DelayQueue(queue)
	}
	return c.watches[queue]
}

func (c *Copier) declareQueue(ctx context.Context, q *topology.Queue) error {
	return c.declare(ctx, func(s *link.Session) error {
		_, err := c.cfg.Declarer.Queue(s, q)
		return err
	})
}

// forHighPriority chooses the delay queue of a retry with a high priority. On RabbitMQ
// 4.0 to 4.2 only the message that would be delivered next can expire, so in a shared
// queue it would delay normal retries that are due.
func (c *Copier) forHighPriority(ctx context.Context, shared, high topology.Queue) topology.Queue {
	if c.cfg.Declarer == nil || len(high.Name) > field.MaxName || c.noHighTiers.Load() {
		return shared
	}
	s, err := c.cfg.Conn.Consume.Session(ctx)
	if err != nil || !s.AtLeast(4, 0) || s.AtLeast(4, 3) {
		return shared
	}
	c.mu.Lock()
	_, known := c.tiers[high.Name]
	c.mu.Unlock()
	if known {
		return high
	}
	if err := c.declareQueue(ctx, &high); link.Code(err) == amqp.AccessRefused || link.Code(err) == amqp.PreconditionFailed {
		c.noHighTiers.Store(true)
		c.cfg.Log.Warn("retries with a high priority share their delay queues, and can make others late; grant the permission, or raise max-queues", "error", err)
		return shared
	}
	return high
}
