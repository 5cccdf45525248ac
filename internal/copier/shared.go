package copier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// shared is the way into the delay queues that all queues of a vhost share.
type shared struct {
	sender *delay.Sender
	route  *route
	denied atomic.Bool // from then on retries use their queue's own delay queues
}

var errNoDeclare = errors.New("Config.NoDeclare is set")

func (c *Copier) initShared() {
	c.shared.route = newRoute(func(context.Context) error { return nil }) // the Sender declares, as each delay needs
	c.shared.route.healthy.Store(true)
	c.shared.sender = delay.NewSender(c.cfg.Levels, c.pipe, delay.Config{Retries: true, OnMissing: func(queue string) { c.watch(queue).Missing() }})
}

// delayInLevels sends a retry through the shared delay queues. It returns ErrUnsendable for one that must use a tier.
func (c *Copier) delayInLevels(ctx context.Context, d *amqp.Delivery, h header.History, wait time.Duration, frameMax int) error {
	if wait < delay.Min || c.shared.denied.Load() {
		return ErrUnsendable
	} else if c.cfg.Declarer == nil {
		return c.useTiers(errNoDeclare)
	}
	bytes, entries := delay.Room(wait, h.Queue)
	p, whole := header.Copy(d, h, frameMax-bytes-header.DueRoom)
	if !whole || len(p.Headers)+entries > field.MaxEntries-16 {
		return ErrUnsendable
	}
	header.WriteDue(p.Headers, wait)
	m := delay.NewMessage(delay.Target{Key: h.Queue}, p, wait)

	defer c.shared.route.addWaiter()()
	return c.repeat(ctx, c.shared.route, func() address { return address{key: h.Queue, shared: true} }, func() error {
		err := c.publishDelayed(ctx, m, wait)
		if topology.Missing(err) || errors.Is(err, pipe.ErrUnroutable) { // the Sender now declares it again
			err = c.publishDelayed(ctx, m, wait)
		}
		if errors.Is(err, delay.ErrDenied) || topology.AccessRefused(err) {
			return c.useTiers(err)
		}
		return err
	})
}

func (c *Copier) publishDelayed(ctx context.Context, m *delay.Message, wait time.Duration) error {
	it := new(pipe.Item)
	if err := c.shared.sender.Prepare(ctx, it, m); err != nil {
		return err
	}
	var results []func(error)
	for _, queue := range m.Queues() {
		results = append(results, c.watch(queue).Sending(wait))
	}
	if err := c.pipe.Publish(ctx, it); err != nil { // this does not show which queue is missing, if any
		return err
	}
	for _, done := range results {
		done(nil)
	}
	return nil
}

func (c *Copier) useTiers(cause error) error {
	if !c.shared.denied.Swap(true) {
		c.cfg.Log.Warn("retries wait in this queue's own delay queues, where one can take up to twice its delay", "reason", cause)
	}
	return fmt.Errorf("%w: %w", ErrUnsendable, cause)
}
