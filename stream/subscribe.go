package stream

import (
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// subscriptions are those of one look into a stream.
type subscriptions struct {
	ch     *amqp.Channel
	stream string
	all    []<-chan amqp.Delivery
	err    error
}

func (s *subscriptions) add(from any, prefetch int) (deliveries <-chan amqp.Delivery) {
	if s.err == nil {
		deliveries, s.err = subscribe(s.ch, s.stream, fmt.Sprint("look-", len(s.all)), from, prefetch)
		s.all = append(s.all, deliveries)
	}
	return deliveries
}

// cancel ends the earliest last, so that it has had whatever a later one has.
func (s *subscriptions) cancel() error {
	for i := range slices.Backward(s.all) {
		if err := s.ch.Cancel(fmt.Sprint("look-", i), false); err != nil {
			return err
		}
	}
	return nil
}

// drain follows cancel.
func (s *subscriptions) drain() error {
	for _, deliveries := range s.all {
		for range deliveries {
		}
	}
	if s.ch.IsClosed() { // and deliveries were thrown away with it
		return amqp.ErrClosed
	}
	return nil
}

// firstOffset returns -1 if a cancelled subscription has had no delivery.
func firstOffset(deliveries <-chan amqp.Delivery) int64 {
	if d, ok := <-deliveries; ok {
		offset, _ := header.FromStream(&d)
		return offset
	}
	return -1
}

func receive(deliveries <-chan amqp.Delivery, wait time.Duration) (d amqp.Delivery, ok bool) {
	select {
	case d, ok = <-deliveries:
	case <-time.After(wait):
	}
	return d, ok
}

func subscribe(ch *amqp.Channel, stream, tag string, from any, prefetch int) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(stream, tag, false, false, false, false, amqp.Table{header.KeyStreamOffset: from})
	switch {
	case topology.Down(err):
		err = topology.Explain(stream, err)
	case link.Code(err) != amqp.PreconditionFailed:
	case strings.Contains(err.Error(), "running replica"):
		err = fmt.Errorf("this node cannot serve %q; wait for its replica, add one, or connect to a node that has one: %w", stream, err)
	default:
		err = fmt.Errorf("%w: %w", notAStreamError(stream), err)
	}
	return deliveries, err
}

func offsetOf(d *amqp.Delivery, stream string) (int64, error) {
	offset, ok := header.FromStream(d)
	if !ok {
		return 0, notAStreamError(stream)
	}
	return offset, nil
}

func notAStreamError(name string) error {
	return fmt.Errorf("%q is a queue, not a stream; read it with package consumer", name)
}
