package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
)

// A barrier is compressed batches on RabbitMQ 3, which closes the connection as soon
// as a subscription reads ahead to one. So the messages before it are read one at a time.
type barrier struct {
	after int64 // the last offset that can be read
	next  int64 // the offset after the batches; 0 if that is unknown
}

// recordCrash reports whether the broker has closed s as it does at a compressed batch. Any
// subscription on the connection may have caused it.
func (sv *prober) recordCrash(s *link.Session) bool {
	if !crashedOnCompressed(s) {
		return false
	}
	sv.connCrashed.Store(true)
	return true
}

func crashedOnCompressed(s *link.Session) bool {
	return s.FailsOnCompressed() && s.CloseCode() == amqp.InternalError
}

// withSeparateConn runs f on a connection of its own, and reports whether the broker closed that at a compressed batch.
func (sv *prober) withSeparateConn(ctx context.Context, f func(*link.Session) error) (compressed bool, err error) {
	select {
	case sv.slots <- struct{}{}:
		defer func() { <-sv.slots }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	err = sv.r.conn.WithSeparateConnection(ctx, func(s *link.Session) error {
		err := f(s)
		if compressed = err != nil && crashedOnCompressed(s); compressed {
			return nil
		}
		return err
	})
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	return compressed, err
}

// findBarrier looks as far ahead as the broker can have read before it closed the connection.
func (sub *subscription) findBarrier() error {
	ctx, p := sub.epoch.Context(), sub.p
	messages := int64(p.r.cfg.MaxAhead + 2*sub.window)
	b, err := sub.inspectAhead(ctx, messages)
	if err != nil {
		b, err = sub.readAhead(ctx, messages)
	}
	if err != nil {
		return fmt.Errorf("look for compressed batches: %w", err)
	}
	sub.barrier, p.gaps.connCrashed = b, b != nil
	return nil
}

// inspectAhead takes in the plain messages that share a chunk with a batch and come
// before it, since the broker reads a chunk at a time.
func (sub *subscription) inspectAhead(ctx context.Context, messages int64) (b *barrier, err error) {
	after := sub.last
	err = sub.p.r.prober.walkChunks(ctx, sub.p.name, sub.last+1, func(c chunks.Chunk) bool {
		n := len(c.Compressed)
		switch messages -= c.Next - c.First; {
		case n > 0 && c.Compressed[n-1].Next > sub.last+1:
			b = &barrier{after, c.Compressed[n-1].Next}
			return b.next == c.Next && messages > 0
		case b != nil:
			return false
		}
		after = max(after, c.Next-1)
		return messages > 0
	})
	return b, err
}

// readAhead finds a barrier by running into it.
func (sub *subscription) readAhead(ctx context.Context, messages int64) (*barrier, error) {
	name, after := sub.p.name, sub.last
	compressed, err := sub.p.r.prober.withSeparateConn(ctx, func(s *link.Session) error {
		return s.With(func(ch *amqp.Channel) error {
			deliveries, err := subscribe(ch, name, "look", after+1, 1)
			for ; err == nil && messages > 0; messages-- {
				d, ok := receive(deliveries, uncertainWait)
				if !ok {
					break
				}
				if after, err = offsetOf(&d, name); err == nil {
					err = d.Ack(false)
				}
			}
			if err == nil {
				err = ch.Cancel("look", false) // which fails if the connection is closed
			}
			return err
		})
	})
	if !compressed {
		return nil, err
	}
	return &barrier{after: after}, nil
}

func (sub *subscription) atBarrier() bool { return sub.barrier != nil && sub.last >= sub.barrier.after }

// skipBarrier reports the batches and goes on after them. If their end is unknown it
// waits for a move, since each guess at it would cost a connection.
func (sub *subscription) skipBarrier(closes <-chan *amqp.Error, lost <-chan struct{}) error {
	p, next := sub.p, sub.barrier.next
	gap := GapError{Stream: p.name, Position: sub.last, Next: max(next, sub.last+1), Compressed: true}
	if !sub.end.toldAfter(sub.last) && !sub.reportGap(gap) {
		return nil
	}
	if next > 0 {
		sub.skipTo(next - 1)
		return nil
	}
	sub.end.reportedAfter = ptr(sub.last)
	p.setState(health.Subscribing, fmt.Errorf("%w; %w", &gap, errBarrier))
	var retry <-chan time.Time
	if p.r.prober.inspector(p.name) != nil { // it has failed
		retry = time.After(inspectorRetryDelay)
	}
	select {
	case reason := <-closes:
		return link.CloseError(reason)
	case <-lost:
		return errLockLost
	case <-retry:
	case <-sub.epoch.Context().Done():
	}
	return nil
}

var errBarrier = errors.New("on RabbitMQ 3 reading stops there; to pass over them, set Config.Inspector or move the position")
