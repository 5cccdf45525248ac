package consumer

import (
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// shouldRace reports whether a subscription that hangs may be repeated (see link.Race). An extra
// one must not reorder a key, and closing it must not remove messages or the queue.
func (ch *channel) shouldRace() bool {
	return (ch.c.cfg.Key == nil || ch.queue.SingleActive()) &&
		ch.queue.Verified && ch.queue.Args[topology.ArgDeliveryLimit] == topology.NoDeliveryLimit
}

// raceConsume is consume for a channel with no deliveries yet. It tries on several AMQP channels,
// and keeps the first that is subscribed. It closes none before that: the same messages
// would go to each in turn, and so become crash suspects.
func (ch *channel) raceConsume(window int) error {
	type subscription struct {
		amqp       *amqp.Channel
		closes     chan *amqp.Error
		deliveries <-chan amqp.Delivery
	}
	extra, err := ch.session.Channel() // for the first try, which must not be skipped
	if errors.Is(err, amqp.ErrChannelMax) {
		return ch.consume(window)
	} else if err != nil {
		return err
	}
	var extraTaken atomic.Bool
	defer func() {
		if !extraTaken.Swap(true) { // no try has begun
			_ = extra.Close()
		}
	}()
	if err := ch.qos(window); err != nil { // the sizer needs a timed round trip
		return err
	}
	ch.tags++
	tag, args := ch.tag(), ch.consumeArgs()
	discard := func(s subscription) { _ = s.amqp.Close() }
	first, err := link.Race(ch.session, func() (s subscription, err error) {
		if s.amqp = extra; extraTaken.Swap(true) {
			if s.amqp, err = ch.session.Channel(); errors.Is(err, amqp.ErrChannelMax) {
				return s, link.ErrSkipped
			} else if err != nil {
				return s, err
			}
		}
		s.closes = s.amqp.NotifyClose(make(chan *amqp.Error, 1))
		if err = s.amqp.Qos(window, 0, false); err == nil {
			s.deliveries, err = s.amqp.Consume(ch.queue.Name, tag, false, false, false, false, args)
		}
		if err != nil {
			discard(s)
		}
		return s, err
	}, discard)
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	}
	_ = ch.amqp.Close()
	ch.session.MarkReserved(first.amqp)
	ch.amqp, ch.closes = first.amqp, first.closes
	ch.startReceiving(first.deliveries)
	return nil
}
