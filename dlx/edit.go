package dlx

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// ReplayEdited is [Queue.Replay] for letters that must be corrected first. It calls edit with a copy of
// each selected message, and replays the result. Changes to TTL and UserID have no effect.
//
// The letter is first copied, unchanged, to the queue Config.Queue + ".originals.dlq", where it stays until
// it is purged. It is removed only after the broker has confirmed that copy and then the edited message. So
// no interruption loses it. ReplayEdited declares that queue, which can be a [Config.DeadLetterQueue] too.
//
// If edit returns an error, its letter stays, and ReplayEdited returns the error.
func (q *Queue) ReplayEdited(ctx context.Context, f Filter, edit func(*envelope.Message) error) (int, error) {
	if edit == nil {
		return 0, errors.New("dlx: ReplayEdited needs an edit function; to send letters as they are, use Replay")
	}
	return q.replay(ctx, "edit", f, func(r *replayer) action {
		return &editor{replayer: r, edit: edit, originals: topology.OriginalsQueue(q.source)}
	})
}

// An editor replays changed letters, and keeps their originals.
type editor struct {
	*replayer
	edit      func(*envelope.Message) error
	originals topology.Queue
	declared  bool
}

func (e *editor) take(ctx context.Context, l *Letter, d *amqp.Delivery, h header.History) error {
	if h.Queue == "" {
		return e.replayer.take(ctx, l, d, h) // it reports the letter
	} else if err := e.connect(ctx); err != nil {
		return err
	}
	m := newLetter(d, h, h.Queue, l.Reason).Message // Match may have changed l
	m.Body = bytes.Clone(m.Body)
	if err := e.edit(&m); err != nil {
		return err
	}
	edited, err := header.Edited(d, m, e.frameMax)
	if err != nil {
		return fmt.Errorf("%w: %w", pipe.ErrInvalid, err)
	}
	if err := e.keep(ctx, d, h); err != nil {
		return fmt.Errorf("the letter stays parked, since its original cannot be kept in %q: %w", e.originals.Name, err)
	}
	return e.replayer.take(ctx, l, edited, h)
}

// keep returns once the broker has confirmed a copy of d in the queue of originals.
func (e *editor) keep(ctx context.Context, d *amqp.Delivery, h header.History) error {
	if err := topology.CheckExchangeName("its name", e.originals.Name); err != nil {
		return err
	} else if !e.declared {
		if _, err := link.Do(ctx, e.conn.Consume, func(s *link.Session) (topology.Found, error) {
			return (&topology.Declarer{Log: e.conn.Log}).Queue(s, &e.originals)
		}); err != nil {
			return err
		}
		e.declared = true
	}
	h.Error, _ = unreadable(d, h)
	p, complete := header.Renew(d, h, "", e.frameMax-header.QueueRoom)
	if !complete {
		return errors.New("its headers leave no room for the record of its failure")
	}
	return e.pipe.Publish(ctx, &pipe.Item{Key: e.originals.Name, Mandatory: true, Message: p})
}
