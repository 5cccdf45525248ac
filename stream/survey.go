package stream

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/window"
)

// Only silence shows that a stream is empty. The wait is longer if the broker's
// count, which lags, says that it is not.
const (
	emptyWait = 250 * time.Millisecond
	fullWait  = 10 * time.Second
)

// An extent is what a survey saw. An offset is -1 if there was no message.
type extent struct {
	first, last int64
	count       int64 // the leader's, up to some seconds old
}

// survey finds the first message at or after from, and the last message. AMQP
// 0-9-1 cannot ask for either, so it subscribes at both. The broker serves a
// channel's subscriptions to a stream together, so once the later one has had a
// delivery, silence on the earlier one means that nothing is there.
func survey(s *link.Session, stream string, from any) (extent, error) {
	seen := extent{first: -1, last: -1}
	err := s.With(func(ch *amqp.Channel) error {
		began := time.Now()
		q, err := ch.QueueDeclarePassive(stream, false, false, false, false, nil)
		if err != nil {
			return err
		}
		heads, err := subscribe(ch, stream, "first", from, 1)
		if err != nil {
			return err
		}
		tails, err := subscribe(ch, stream, "last", "last", window.Max) // which is a whole chunk
		if err != nil {
			return err
		}
		wait := emptyWait + time.Since(began)
		if seen.count = int64(q.Messages); seen.count > leadingMarks {
			wait += fullWait
		}
		select {
		case d, ok := <-tails:
			if ok {
				if seen.last, err = offsetOf(&d, stream); err != nil {
					return err
				}
			}
		case <-time.After(wait):
		}
		for _, tag := range []string{"last", "first"} {
			if err := ch.Cancel(tag, false); err != nil {
				return err
			}
		}
		for d := range tails {
			seen.last, _ = header.FromStream(&d)
		}
		for d := range heads {
			if seen.first < 0 {
				seen.first, _ = header.FromStream(&d)
			}
		}
		if ch.IsClosed() { // and deliveries were thrown away with it
			return amqp.ErrClosed
		}
		return nil
	})
	if err != nil {
		return seen, fmt.Errorf("look into %q: %w", stream, err)
	}
	return seen, nil
}

func subscribe(ch *amqp.Channel, stream, tag string, from any, prefetch int) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(stream, tag, false, false, false, false, amqp.Table{header.KeyStreamOffset: from})
	if link.Code(err) == amqp.PreconditionFailed {
		err = fmt.Errorf("%w: %w", notAStream(stream), err)
	}
	return deliveries, err
}

func offsetOf(d *amqp.Delivery, stream string) (int64, error) {
	offset, ok := header.FromStream(d)
	if !ok {
		return 0, notAStream(stream)
	}
	return offset, nil
}

func notAStream(name string) error {
	return fmt.Errorf("%q is a queue, not a stream; read it with package consumer", name)
}
