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
	// A closing channel returns its letters in the order of their consumer
	// tags, on RabbitMQ 3.13 only if there are no more than 32.
	laneWindows = 28

	// A single ack costs the broker a walk over all that its channel holds.
	laneLetters = 8192

	// A quorum queue can lose acks at a close when over 32 are on their way.
	safeAcks = 16

	// A window that is not filling asks the broker why after this long, and
	// gives up after that many times in a row.
	lull, maxLulls = 250 * time.Millisecond, 40
)

var errStarved = errors.New("letters wait, but the broker delivers none; stop the queue's single active consumer and run it again")

// A lane is a channel and the letters that it holds.
type lane struct {
	session *link.Session
	ch      *amqp.Channel
	closed  chan struct{}
	cause   error // why, after closed

	subscriptions int
	windows       int    // since it last held nothing
	held          int    // letters delivered and not acked
	floor         uint64 // every delivery tag up to this one is acked
	acks          int    // frames since the last subscription
}

func openLane(s *link.Session, lost func(error)) (*lane, error) {
	ch, err := s.Channel()
	if err != nil {
		return nil, err
	}
	l := &lane{session: s, ch: ch, closed: make(chan struct{})}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(l.closed)
		if reason := <-closes; reason != nil {
			l.cause = reason
			lost(reason)
		}
	}()
	return l, nil
}

func (l *lane) full() bool { return l.windows >= laneWindows || l.held >= laneLetters }

// unsure reports whether a close could lose acks. Any subscription that comes
// and goes after them makes them stick.
func (l *lane) unsure() bool { return l.acks > safeAcks }

// fetch passes the next n letters to got, or fewer if count says that none waits.
//
// Each window is a subscription of its own, since letters that stay unacked
// would stop a lasting one. It is cancelled when full, with nothing in transit,
// and before any ack makes room: a quorum queue would requeue what is in transit.
func (l *lane) fetch(ctx context.Context, queue string, n int, count func() (int, error), got func(amqp.Delivery)) error {
	return l.subscribe(queue, n, got, func(deliveries <-chan amqp.Delivery) error {
		tick := time.NewTicker(lull)
		defer tick.Stop()
		for lulls, empty := 0, false; n > 0; {
			select {
			case d, ok := <-deliveries:
				if !ok { // the queue or the channel is gone, and this says which
					_, err := count()
					return cmp.Or(err, errors.New("the broker cancelled the subscription; run it again"))
				}
				l.held++
				got(d)
				n, lulls, empty = n-1, 0, false
				tick.Reset(lull)
			case <-tick.C:
				if empty { // and what was in transit has had time to arrive
					return nil
				}
				if lulls++; lulls > maxLulls {
					return errStarved
				}
				waiting, err := count()
				if err != nil {
					return err
				}
				empty = waiting == 0
				tick.Reset(lull)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

// subscribe keeps a subscription for n letters while wait runs. Those that wait
// leaves unread go to got.
func (l *lane) subscribe(queue string, n int, got func(amqp.Delivery), wait func(<-chan amqp.Delivery) error) error {
	if l.held == 0 {
		l.windows = 0
	}
	l.windows++
	l.subscriptions++
	tag := fmt.Sprintf("ackq-dlx-%010d", l.subscriptions)
	if err := l.ch.Qos(n, 0, false); err != nil {
		return l.why(err)
	}
	deliveries, err := l.ch.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return l.why(err)
	}
	err = wait(deliveries)
	if err := l.ch.Cancel(tag, false); err != nil {
		return l.why(err)
	}
	l.acks = 0
	for d := range deliveries {
		l.held++
		got(d)
	}
	return err
}

// sync makes the acks so far stick, at the price of taking one more letter.
func (l *lane) sync(queue string, got func(amqp.Delivery)) error {
	return l.subscribe(queue, 1, got, func(<-chan amqp.Delivery) error { return nil })
}

// ack removes the letters with these delivery tags, which must be rising, and
// returns once the broker has read that.
func (l *lane) ack(tags []uint64) (err error) {
	l.held -= len(tags)
	// A multiple-ack covers every lower tag, so it goes only as far as there is no gap.
	run := 0
	for run < len(tags) && tags[run] == l.floor+1 {
		run++
		l.floor++
	}
	l.session.Batch(func() {
		if run > 0 {
			l.acks++
			err = l.ch.Ack(l.floor, true)
		}
		for _, tag := range tags[run:] {
			l.acks++
			err = cmp.Or(err, l.ch.Ack(tag, false))
		}
	})
	return l.why(cmp.Or(err, l.ch.Qos(1, 0, false))) // an ack has no reply of its own
}

// close hands back the letters that the lane holds.
func (l *lane) close() error {
	if l.ch.IsClosed() { // Close would call that a success
		return l.why(amqp.ErrClosed)
	}
	return l.why(l.ch.Close())
}

// why replaces an error that only says that the channel is closed.
func (l *lane) why(err error) error {
	if !errors.Is(err, amqp.ErrClosed) {
		return err
	}
	<-l.closed
	return cmp.Or(l.cause, err)
}
