package dlx

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A reader takes a queue's letters a window at a time, and holds those that are
// not acked until release. Its methods block for as long as the Session lasts.
type reader struct {
	session *link.Session
	queue   string
	onLost  func(error) // called when the broker or the network closes a channel
	onBegin func()      // called before the first letter is taken, once that has its channel

	cannotCount bool // the user may not ask how many letters wait
	renewing    bool // no letter should be requeued, so none may be taken only to requeue it

	// With priorities, a renewed letter can be delivered before some that are still unread.
	renewalID string              // the ID in the copies that this operation makes
	ownCopies int                 // how many of those have been taken
	onOwnCopy func(amqp.Delivery) // gets each of those, which stay out of the window

	remaining   int  // letters that were there at the start and are still unread
	size        int  // of the next window
	redelivered bool // the latest letter had been delivered before
	channels    []*readChannel
	window      window
}

func (r *reader) channel() *readChannel { return r.channels[len(r.channels)-1] }

// next returns a window of no more than limit letters, or nil at the end. It
// replaces the previous window, whose letters can no longer be acked.
func (r *reader) next(ctx context.Context, limit int) (*window, error) {
	for {
		if w, err := r.take(ctx, limit); err != nil || w == nil || len(w.letters) > 0 {
			return w, err
		}
	}
}

// take is next, except that the window is empty if only renewed letters came.
func (r *reader) take(ctx context.Context, limit int) (*window, error) {
	if r.remaining <= 0 {
		return nil, nil
	}
	if r.cannotCount && len(r.channels) == 0 {
		return r.takeOne()
	}
	ownCopies := r.ownCopies
	n := min(r.size, limit, r.remaining+ownCopies)
	if full := len(r.channels) > 0 && r.channel().full() && !r.renewing; full && r.channel().needsSync() {
		n = 1 // syncs its acks before the next channel is opened
	} else if len(r.channels) == 0 || full {
		// If no channel is free, the present one is used for the rest. That affects only order and speed.
		if err := r.addChannel(); err != nil && (len(r.channels) == 0 || !errors.Is(err, amqp.ErrChannelMax)) {
			return nil, err
		}
	}
	if err := r.fill(ctx, n); err != nil {
		return nil, err
	}
	switch {
	case len(r.window.letters) > 0:
		r.size = r.window.nextSize(r.size)
	case r.ownCopies > ownCopies:
	case r.cannotCount: // the broker may only be slow
		return r.takeOne()
	default: // someone else took the rest
		r.remaining = 0
		return nil, nil
	}
	return &r.window, nil
}

func (r *reader) addChannel() error {
	c, err := openReadChannel(r.session, r.onLost)
	if err != nil {
		return err
	}
	if r.channels = append(r.channels, c); len(r.channels) == 1 {
		r.onBegin()
	}
	return nil
}

// ack removes letters of the present window.
func (r *reader) ack(tags []uint64) error {
	r.window.markAcked(tags)
	return r.channel().ack(tags)
}

func (r *reader) fill(ctx context.Context, n int) error {
	r.window.reset()
	return r.channel().fetch(ctx, r.queue, n, r.whenIdle, r.add)
}

// whenIdle counts the letters that wait. If some do, the subscription of an earlier channel may be the queue's single active one.
func (r *reader) whenIdle() (int, error) {
	waiting, err := r.waiting()
	if err != nil || waiting == 0 && !r.cannotCount {
		return waiting, err
	}
	for _, c := range r.channels {
		if err := c.cancelLast(); err != nil {
			return waiting, err
		}
	}
	return waiting, nil
}

func (r *reader) add(d amqp.Delivery) {
	if r.renewing && header.Renewal(&d) == r.renewalID {
		r.ownCopies++
		r.onOwnCopy(d)
		return
	}
	r.remaining--
	r.redelivered = d.Redelivered
	r.window.add(d)
}

// ready returns how many messages wait in a queue.
func ready(ch *amqp.Channel, queue string) (int, error) {
	q, err := topology.Count(ch, queue)
	return q.Messages, err
}
