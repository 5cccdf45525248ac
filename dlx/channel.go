package dlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

const (
	// A closing channel requeues its letters in the order of their consumer tags, on
	// RabbitMQ 3.13 only if there are no more than 32.
	maxChannelWindows = 28

	// For each single ack, the broker searches all the unacked letters of the channel.
	maxChannelLetters = 8192

	// A quorum queue can lose acks at a close when over 32 are in transit.
	maxUnsyncedAcks = 16

	// If no letter arrives for idleInterval, fetch counts the queue. It fails after
	// maxIdleIntervals in a row.
	idleInterval, maxIdleIntervals = 250 * time.Millisecond, 40
)

var (
	errNoDeliveries = errors.New("letters wait, but the broker delivers none; stop the queue's single active consumer and run it again")
	errTakenBack    = errors.New("the broker took the letters back, after its consumer timeout or a network partition; run it again, with a Filter.Limit if need be")
)

// A readChannel is a channel and its unacked letters.
type readChannel struct {
	session *link.Session
	ch      *amqp.Channel
	closed  chan struct{}
	cause   error // set before closed is closed

	// last is the latest subscription, if it is full and not cancelled yet. It stays for as long as it
	// can, since letters with no live subscription are hidden after a crash: see topology.KeptAfterCrash.
	last <-chan amqp.Delivery

	subscriptions int
	windows       int    // since it last had no unacked letter
	unacked       int    // letters delivered and not acked
	ackedUpTo     uint64 // every delivery tag up to this one is acked
	acks          int    // frames since the last subscription
}

func openReadChannel(s *link.Session, onLost func(error)) (*readChannel, error) {
	ch, err := s.Channel()
	if err != nil {
		return nil, err
	}
	c := &readChannel{session: s, ch: ch, closed: make(chan struct{})}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(c.closed)
		if reason := <-closes; reason != nil {
			c.cause = reason
			onLost(reason)
		}
	}()
	return c, nil
}

func (c *readChannel) full() bool {
	return c.windows >= maxChannelWindows || c.unacked >= maxChannelLetters
}

// needsSync reports whether a close could lose acks. A subscription that starts and
// ends after the acks prevents that.
func (c *readChannel) needsSync() bool { return c.acks > maxUnsyncedAcks && c.last == nil }

// fetch passes the next n letters to deliver, or fewer if count says that none waits.
//
// Each window is a subscription of its own, since letters that stay unacked would
// block a long-lived one. It is cancelled while full, with nothing in transit, and
// so before any ack makes room: a quorum queue would requeue what is in transit.
func (c *readChannel) fetch(ctx context.Context, queue string, n int, count func() (int, error), deliver func(amqp.Delivery)) error {
	deliveries, err := c.subscribe(queue, n)
	if err != nil {
		return err
	}
	if n, err = c.receive(ctx, deliveries, n, count, deliver); n == 0 {
		c.last = deliveries
		return nil
	}
	return cmp.Or(c.cancel(deliveries, deliver), err)
}

// receive returns how many of the n letters have not come.
func (c *readChannel) receive(ctx context.Context, deliveries <-chan amqp.Delivery, n int, count func() (int, error), deliver func(amqp.Delivery)) (int, error) {
	tick := time.NewTicker(idleInterval)
	defer tick.Stop()
	for idle, empty := 0, false; n > 0; {
		select {
		case d, ok := <-deliveries:
			if !ok { // the queue or the channel is gone, and this says which
				_, err := count()
				return n, cmp.Or(err, errors.New("the broker cancelled the subscription; run it again"))
			}
			c.unacked++
			deliver(d)
			n, idle, empty = n-1, 0, false
			tick.Reset(idleInterval)
		case <-tick.C:
			if empty { // and what was in transit has had time to arrive
				return n, nil
			}
			if idle++; idle > maxIdleIntervals {
				return n, errNoDeliveries
			}
			waiting, err := count()
			if err != nil {
				return n, err
			}
			empty = waiting == 0
			tick.Reset(idleInterval)
		case <-ctx.Done():
			return n, ctx.Err()
		}
	}
	return 0, nil
}

// subscribe begins a subscription for n letters.
func (c *readChannel) subscribe(queue string, n int) (<-chan amqp.Delivery, error) {
	if err := c.cancelLast(); err != nil {
		return nil, err
	}
	if c.unacked == 0 {
		c.windows = 0
	}
	c.windows++
	c.subscriptions++
	if err := c.ch.Qos(n, 0, false); err != nil {
		return nil, c.withCause(err)
	}
	deliveries, err := c.ch.Consume(queue, c.tag(), false, false, false, false, nil)
	return deliveries, c.withCause(err)
}

func (c *readChannel) tag() string { return fmt.Sprintf("ackq-dlx-%010d", c.subscriptions) }

// cancel ends the latest subscription. The letters that are still unread go to deliver.
func (c *readChannel) cancel(deliveries <-chan amqp.Delivery, deliver func(amqp.Delivery)) error {
	if err := c.ch.Cancel(c.tag(), false); err != nil {
		return c.withCause(err)
	}
	c.acks = 0
	for d := range deliveries {
		c.unacked++
		deliver(d)
	}
	return nil
}

// cancelLast fails if the broker has taken the window back, since its letters would be read twice.
func (c *readChannel) cancelLast() error {
	last := c.last
	if c.last = nil; last == nil {
		return nil
	}
	var takenBack error
	select {
	case <-last: // the broker has cancelled it, or has sent a letter again
		takenBack = errTakenBack
	default:
	}
	err := c.cancel(last, func(amqp.Delivery) { takenBack = errTakenBack })
	return cmp.Or(err, takenBack)
}

// sync makes sure that a close cannot lose the acks so far. It may take one more letter.
func (c *readChannel) sync(queue string, deliver func(amqp.Delivery)) error {
	deliveries, err := c.subscribe(queue, 1)
	if err != nil {
		return err
	}
	return c.cancel(deliveries, deliver)
}

// ack removes the letters with these delivery tags, which must be rising, and
// returns once the broker has read that.
func (c *readChannel) ack(tags []uint64) (err error) {
	if err := c.cancelLast(); err != nil {
		return err
	}
	c.unacked -= len(tags)
	// A multiple-ack covers every lower tag, so it goes only as far as there is no gap.
	run := 0
	for run < len(tags) && tags[run] == c.ackedUpTo+1 {
		run++
		c.ackedUpTo++
	}
	c.session.Batch(func() {
		if run > 0 {
			c.acks++
			err = c.ch.Ack(c.ackedUpTo, true)
		}
		for _, tag := range tags[run:] {
			c.acks++
			err = cmp.Or(err, c.ch.Ack(tag, false))
		}
	})
	return c.withCause(cmp.Or(err, c.ch.Qos(1, 0, false))) // an ack has no reply of its own
}

// close requeues the channel's unacked letters.
func (c *readChannel) close() error {
	if c.ch.IsClosed() { // Close would return nil
		return c.withCause(amqp.ErrClosed)
	}
	return cmp.Or(c.cancelLast(), c.withCause(c.ch.Close()))
}

// withCause replaces an error that only says that the channel is closed.
func (c *readChannel) withCause(err error) error {
	if !errors.Is(err, amqp.ErrClosed) {
		return err
	}
	<-c.closed
	return cmp.Or(c.cause, err)
}
