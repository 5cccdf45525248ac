package consumer

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errCancelled = errors.New("the broker cancelled the subscription: the queue was deleted or moved, or a delivery timed out")

// A channel is one AMQP channel and its subscription. Only the source's goroutine changes it.
type channel struct {
	c       *Consumer
	source  *queueSource
	session *link.Session
	queue   topology.Found
	timeout ackTimeout
	standby standby
	reader  reader
	wake    chan struct{} // asks the reader's serve to look at its state

	amqp     *amqp.Channel
	closes   chan *amqp.Error
	tags     int           // how many consumer tags it has used
	ended    chan struct{} // closed after the latest subscription's last delivery; nil if there is none
	leaving  bool          // the latest subscription is cancelled, or being cancelled
	prefetch int           // the latest that was set
	trips    roundTrips
	calls    queueCalls
}

// A reader is what Manual mode and Auto mode each do with a channel.
type reader interface {
	subscribe() error             // begins the first subscription
	serve() error                 // runs until the channel should be closed
	receive(<-chan amqp.Delivery) // takes one subscription's deliveries, and never waits for a worker
	release()                     // runs before the channel is closed

	report(*engine.Report)
	deliveries() (received bool, unacked int)
}

func (q *queueSource) openChannel(s *link.Session, queue topology.Found) (*channel, error) {
	raw, err := s.ReservedChannel()
	if err != nil {
		return nil, err
	}
	return &channel{
		c: q.c, source: q, session: s, queue: queue, timeout: q.timeouts.ackTimeoutOf(&q.c.cfg, s, &queue), wake: make(chan struct{}, 1),
		amqp: raw, closes: raw.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

// close returns all that is unacked to the queue.
func (ch *channel) close() {
	ch.warnIfKept()
	ch.reader.release()
	_ = ch.amqp.Close()
	if ch.ended != nil {
		<-ch.ended
	}
}

// failure says why the subscription or the channel has ended.
func (ch *channel) failure() error {
	if !ch.amqp.IsClosed() {
		return errCancelled
	}
	return link.CloseError(<-ch.closes)
}

// tag returns the consumer tag of the latest subscription. No tag is used twice, since the broker
// would miscount its window. The zeros are there because the broker requeues in the order of the tags.
func (ch *channel) tag() string { return fmt.Sprintf("ackq-%08d", ch.tags) }

// consume subscribes with a window of n or, if n is 0, with no acks.
func (ch *channel) consume(n int) error {
	if n > 0 {
		if err := ch.qos(n); err != nil {
			return err
		}
	}
	ch.tags++
	var deliveries <-chan amqp.Delivery
	err := ch.calls.call(func() (err error) {
		deliveries, err = ch.amqp.Consume(ch.queue.Name, ch.tag(), n == 0, false, false, false, ch.consumeArgs())
		return err
	})
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	}
	ch.startReceiving(deliveries)
	return nil
}

// startReceiving keeps amqp091-go's own buffer empty. That has no limit, and is thrown away with the channel.
func (ch *channel) startReceiving(deliveries <-chan amqp.Delivery) {
	ended := make(chan struct{})
	ch.ended, ch.leaving = ended, false
	go func() {
		defer close(ended)
		ch.reader.receive(deliveries)
	}()
}

// cancel ends the subscription, if any, and waits for its last delivery.
func (ch *channel) cancel() error {
	if ch.ended == nil {
		return nil
	}
	ch.leaving = !ch.amqp.IsClosed()
	if err := ch.cancelTag(ch.tag()); err != nil {
		return err
	}
	<-ch.ended
	ch.ended = nil
	return nil
}

func (ch *channel) cancelTag(tag string) error {
	return ch.calls.call(func() error { return ch.amqp.Cancel(tag, false) })
}

// qos sets the window of the next subscription, and times the round trip.
func (ch *channel) qos(n int) error {
	began := time.Now()
	err := ch.amqp.Qos(n, 0, false)
	t := &ch.trips
	if t.previous, t.latest = t.latest, time.Since(began); t.at.IsZero() {
		t.previous = t.latest
	}
	ch.prefetch, t.at = n, time.Now()
	return err
}

// roundTrip returns once the broker has processed all that was sent. Acks have no reply of their own.
func (ch *channel) roundTrip() error { return ch.qos(ch.prefetch) }

type roundTrips struct {
	latest, previous time.Duration
	at               time.Time // the end of the latest
}

// whyNoRequeue says why messages that no handler has seen must not go back to the queue, or returns "".
func (ch *channel) whyNoRequeue() string {
	switch q := &ch.queue; {
	case q.DeletedWhenUnused():
		return "the queue is deleted when it has no consumer"
	case q.Verified && q.Classic():
		return ""
	case !q.Verified || q.Args[topology.ArgDeliveryLimit] != topology.NoDeliveryLimit:
		return "handing messages back could count toward the queue's delivery limit"
	case ch.c.cfg.Key != nil:
		return "handing messages back to a quorum queue could reorder a key"
	}
	return ""
}

// whyFixed says why it is not safe to subscribe to q again with another window, or returns "".
func whyFixed(q *topology.Found) string {
	switch {
	case q.DeletedWhenUnused():
		return "is deleted when it has no consumer"
	case q.SingleActive():
		return "has a single active consumer"
	case !q.Verified:
		return "has arguments that ackq cannot check"
	}
	return ""
}
