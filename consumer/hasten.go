package consumer

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// hasty reports whether a subscription is likely to hang (see link.Patience), and a
// spare one would do no harm. It must not take a key's messages out of turn, nor
// its closing take messages or the queue along.
func (ch *channel) hasty() bool {
	return ch.session.Renewed() && !ch.c.auto && (ch.c.cfg.Key == nil || ch.queue.SingleActive()) &&
		ch.queue.Verified && ch.queue.Args[topology.ArgDeliveryLimit] == topology.NoDeliveryLimit
}

// beginInHaste is begin for a channel with no deliveries yet. It moves to
// whichever AMQP channel is subscribed first. None is given up before that: each
// would be sent the same messages in turn, which would make crash suspects of them.
func (ch *channel) beginInHaste() error {
	type subscription struct {
		amqp       *amqp.Channel
		closes     chan *amqp.Error
		deliveries <-chan amqp.Delivery
	}
	if err := ch.qos(ch.window); err != nil { // for the sizer, which times it
		return err
	}
	opened := make(chan *amqp.Channel, 1) // for the first try, which must not be skipped
	switch spare, err := ch.session.Channel(); {
	case errors.Is(err, amqp.ErrChannelMax):
		return ch.consume()
	case err != nil:
		return err
	default:
		opened <- spare
	}
	defer func() {
		select {
		case unused := <-opened: // the race was called off before it began
			_ = unused.Close()
		default:
		}
	}()
	tag, window, args := ch.nextTag(), ch.window, ch.consumeArgs()
	discard := func(s subscription) { _ = s.amqp.Close() }
	first, err := link.Race(ch.session, func() (s subscription, err error) {
		select {
		case s.amqp = <-opened:
		default:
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
	ch.session.Adopt(first.amqp)
	ch.amqp, ch.closes, ch.tag, ch.ended = first.amqp, first.closes, tag, make(chan struct{})
	go ch.receive(first.deliveries, ch.ended)
	return nil
}
