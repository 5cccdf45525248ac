package publisher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// maxWait is 8 years, with their leap days.
const maxWait = (8*365 + 2) * 24 * time.Hour

// PublishAt is [Publisher.Publish] for a message that should arrive at a later time. It returns nil
// once the broker has stored the message. From then on the message needs no ackq process, and cannot
// be cancelled. It is never early, and on a healthy broker at most a second late.
//
// A time that has passed sends it at once. One more than 8 years ahead is [ErrInvalid], and so
// are the headers CC and BCC. The broker does not apply Message.TTL to a scheduled message.
//
// The queue or exchange must exist now, or the error is [ErrUnroutable]. If no queue takes the message
// when it is due, the broker keeps it and tries again, even with Config.AllowUnroutable.
//
// It declares the delay queues that it needs. Without permission for those the error is [ErrRefused].
func (p *Publisher) PublishAt(ctx context.Context, key string, m envelope.Message, at time.Time) error {
	if time.Until(at) <= 0 {
		return p.Publish(ctx, key, m)
	}
	it := new(pipe.Item)
	scheduled, done, err := p.prepareAt(ctx, it, key, &m, at)
	if err == nil {
		err = p.pipe.Publish(ctx, it)
		if errors.Is(err, ErrUnroutable) { // a delay queue has been deleted
			it = new(pipe.Item)
			if err = p.declareDelay(ctx, it, scheduled); err == nil {
				err = p.pipe.Publish(ctx, it)
			}
		}
	}
	if done != nil {
		done(err)
	}
	return err
}

// SendAt is [Publisher.PublishAt] without the wait for the confirm, as [Publisher.Send] is for Publish.
// It does wait while delay queues are declared. If one has just been deleted, the message
// fails with [ErrUnroutable], and the next call declares the queue again.
func (p *Publisher) SendAt(ctx context.Context, key string, m envelope.Message, at time.Time) (*Receipt, error) {
	if time.Until(at) <= 0 {
		return p.Send(ctx, key, m)
	}
	r, it := p.pipe.NewReceipt()
	_, done, err := p.prepareAt(ctx, it, key, &m, at)
	r, err = r.Send(ctx, done, err)
	return (*Receipt)(r), err
}

// prepareAt is prepare for a scheduled message.
func (p *Publisher) prepareAt(ctx context.Context, it *pipe.Item, key string, m *envelope.Message, at time.Time) (_ *delay.Message, done func(error), err error) {
	if done, err = p.prepare(ctx, it, key, m); err != nil {
		return nil, done, err
	}
	wait := time.Until(at)
	if wait > maxWait {
		return nil, done, fmt.Errorf("%w: the time %s is more than 8 years ahead; use an earlier one", ErrInvalid, at.Format(time.RFC3339))
	}
	to := delay.Target{Exchange: p.cfg.Exchange, Key: key}
	if p.partitions != nil {
		to = delay.Target{Key: p.partitions.queue.QueueName(partition.Of(key, p.partitions.queue.Count))}
	} else if to == (delay.Target{}) {
		return nil, done, fmt.Errorf("%w: the key is empty; with no Config.Exchange it must be the name of a queue", ErrUnroutable)
	}
	if err := header.Schedule(&it.Message, p.cfg.Exchange, key, wait, p.frameMax); err != nil {
		return nil, done, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	scheduled := delay.NewMessage(to, it.Message, wait)
	return scheduled, done, p.declareDelay(ctx, it, scheduled)
}

// declareDelay makes it the Item for m. Its error is one of this package's.
func (p *Publisher) declareDelay(ctx context.Context, it *pipe.Item, m *delay.Message) error {
	err := p.delays.Prepare(ctx, it, m)
	if topology.Missing(err) && !errors.Is(err, ErrUnroutable) { // a shared exchange has been deleted
		err = p.delays.Prepare(ctx, it, m)
	}
	switch closed := p.pipe.Closed(); {
	case err == nil, errors.Is(err, ErrUnroutable):
		return err
	case closed != nil:
		return closed
	case ctx.Err() != nil:
		return fmt.Errorf("%w: it was not sent: %w", ErrUnconfirmed, err)
	}
	return fmt.Errorf("%w: it was not sent: %w", ErrRefused, err)
}

func newDelaySender(conn *broker.Conn, p *Publisher) *delay.Sender {
	log := handle.Link(conn).Log
	return delay.NewSender(handle.Levels(conn), p.pipe, delay.Config{OnMissing: func(queue string) {
		log.Error(`a delay queue was deleted with any scheduled messages in it; unless someone deleted it, the cause is a policy with "expires": run "ackq check"`, "queue", queue)
	}})
}
