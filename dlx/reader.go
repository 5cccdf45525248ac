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
	lost    func(error) // called when the broker or the network closes a channel
	begin   func()      // called before the first letter is taken, once that has its channel

	uncounted bool // the user may not ask how many letters wait
	renewing  bool // no letter is meant to go back, so none may be taken only to be handed back

	// With priorities, a renewed letter can overtake some that are still to come.
	renewal  string              // the ID in the copies that this operation makes
	overtook int                 // how many of those have been taken
	retaken  func(amqp.Delivery) // is given each, in place of the window

	left   int  // letters that were there at the start and are still to come
	size   int  // of the next window
	worn   bool // the latest letter had been delivered before
	lanes  []*lane
	window window
}

func (r *reader) lane() *lane { return r.lanes[len(r.lanes)-1] }

// next returns a window of no more than most letters, or nil at the end. It
// replaces the previous window, whose letters can no longer be acked.
func (r *reader) next(ctx context.Context, most int) (*window, error) {
	for {
		if w, err := r.take(ctx, most); err != nil || w == nil || len(w.letters) > 0 {
			return w, err
		}
	}
}

// take is next, except that the window is empty if only renewed letters came.
func (r *reader) take(ctx context.Context, most int) (*window, error) {
	if r.left <= 0 {
		return nil, nil
	}
	if r.uncounted && len(r.lanes) == 0 {
		return r.takeOne()
	}
	overtook := r.overtook
	n := min(r.size, most, r.left+overtook)
	if full := len(r.lanes) > 0 && r.lane().full() && !r.renewing; full && r.lane().unsure() {
		n = 1 // makes its acks stick before the lane is left
	} else if len(r.lanes) == 0 || full {
		// Out of channels, the present lane does for the rest: only order and speed suffer.
		if err := r.addLane(); err != nil && (len(r.lanes) == 0 || !errors.Is(err, amqp.ErrChannelMax)) {
			return nil, err
		}
	}
	if err := r.fill(ctx, n); err != nil {
		return nil, err
	}
	switch {
	case len(r.window.letters) > 0:
		r.size = r.window.nextSize(r.size)
	case r.overtook > overtook:
	case r.uncounted: // the broker may only be slow
		return r.takeOne()
	default: // someone else took the rest
		r.left = 0
		return nil, nil
	}
	return &r.window, nil
}

func (r *reader) addLane() error {
	l, err := openLane(r.session, r.lost)
	if err != nil {
		return err
	}
	if r.lanes = append(r.lanes, l); len(r.lanes) == 1 {
		r.begin()
	}
	return nil
}

// ack removes letters of the present window.
func (r *reader) ack(tags []uint64) error {
	r.window.markAcked(tags)
	return r.lane().ack(tags)
}

func (r *reader) fill(ctx context.Context, n int) error {
	r.window.reset()
	return r.lane().fetch(ctx, r.queue, n, r.waiting, r.add)
}

func (r *reader) add(d amqp.Delivery) {
	if r.renewing && header.Renewal(&d) == r.renewal {
		r.overtook++
		r.retaken(d)
		return
	}
	r.left--
	r.worn = d.Redelivered
	r.window.add(d)
}

// ready returns how many messages wait in a queue.
func ready(ch *amqp.Channel, queue string) (int, error) {
	q, err := topology.Count(ch, queue)
	return q.Messages, err
}
