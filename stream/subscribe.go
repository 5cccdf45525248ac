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
	"github.com/ackq/ackq/internal/window"
)

// receive waits a limited time for a delivery.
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
		err = topology.Unavailable(fmt.Errorf("this node cannot serve %q; wait for its replica, add one, or connect to a node that has one: %w", stream, err))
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

// probe subscribes at each start, calls wait, and cancels. It returns the offsets that each
// subscription has received and wait has not taken. The broker serves a channel's subscriptions to a
// stream together. So once a later one has had a delivery, an earlier one with none has nothing to read.
func probe(s *link.Session, stream string, starts []any, wait func([]<-chan amqp.Delivery) error) ([][]int64, error) {
	offsets, subs := make([][]int64, len(starts)), make([]<-chan amqp.Delivery, len(starts))
	err := s.With(func(ch *amqp.Channel) (err error) {
		for i, from := range starts {
			prefetch := 1
			if from == "last" { // which is a whole chunk
				prefetch = window.Max
			}
			if subs[i], err = subscribe(ch, stream, fmt.Sprint("look-", i), from, prefetch); err != nil {
				return err
			}
		}
		if err := wait(subs); err != nil {
			return err
		}
		for i := range slices.Backward(subs) { // the earliest last, so that it has had whatever a later one has
			if err := ch.Cancel(fmt.Sprint("look-", i), false); err != nil {
				return err
			}
		}
		for i, deliveries := range subs {
			for d := range deliveries {
				offset, _ := header.FromStream(&d)
				offsets[i] = append(offsets[i], offset)
			}
		}
		if ch.IsClosed() { // and deliveries were dropped with it
			return amqp.ErrClosed
		}
		return nil
	})
	return offsets, err
}
