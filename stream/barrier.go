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

// A barrier is a run of compressed batches on RabbitMQ 3, which closes the connection when a
// subscription reads ahead to one. So the messages before it are read one at a time.
type barrier struct {
	after int64 // the last offset that can be read
	next  int64 // the offset after the batches; 0 if that is unknown
}

// recordCrash reports whether the broker has closed s as it does at a compressed batch, and
// records that. Any subscription on the connection may have caused it.
func (pr *prober) recordCrash(s *link.Session) bool {
	if !crashedOnCompressed(s) {
		return false
	}
	pr.connCrashed.Store(true)
	return true
}

func crashedOnCompressed(s *link.Session) bool {
	return s.FailsOnCompressed() && s.CloseCode() == amqp.InternalError
}

// withSeparateConn runs f on a connection of its own, and reports whether the broker closed that at a compressed batch.
func (pr *prober) withSeparateConn(ctx context.Context, f func(*link.Session) error) (compressed bool, err error) {
	if err := pr.slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer pr.slots.Release(1)
	err = pr.r.conn.WithSeparateConnection(ctx, func(s *link.Session) error {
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

// findBarrier returns the first barrier within a number of messages after an offset, or nil. The
// caller passes as many as the broker can have read before it closed the connection. Plain messages
// before a batch in the same chunk are part of the barrier, since the broker reads whole chunks.
func (pr *prober) findBarrier(ctx context.Context, stream string, last, messages int64) (b *barrier, err error) {
	after, left := last, messages
	err = pr.walkChunks(ctx, stream, last+1, func(c chunks.Chunk) bool {
		n := len(c.Compressed)
		switch left -= c.Next - c.First; {
		case n > 0 && c.Compressed[n-1].Next > last+1:
			b = &barrier{after, c.Compressed[n-1].Next}
			return b.next == c.Next && left > 0
		case b != nil:
			return false
		}
		after = max(after, c.Next-1)
		return left > 0
	})
	if err != nil {
		return pr.findBarrierOverAMQP(ctx, stream, last, messages)
	}
	return b, nil
}

// findBarrierOverAMQP reads on a separate connection until the broker closes it.
func (pr *prober) findBarrierOverAMQP(ctx context.Context, stream string, after, messages int64) (*barrier, error) {
	compressed, err := pr.withSeparateConn(ctx, func(s *link.Session) error {
		return s.With(func(ch *amqp.Channel) error {
			deliveries, err := subscribe(ch, stream, "look", after+1, 1)
			for ; err == nil && messages > 0; messages-- {
				d, ok := receive(deliveries, uncertainWait)
				if !ok {
					break
				}
				if after, err = offsetOf(&d, stream); err == nil {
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

// atBarrier reports that sub has read the last message before a compressed batch, on RabbitMQ 3.
func (sub *subscription) atBarrier() bool { return sub.barrier != nil && sub.last >= sub.barrier.after }

// skipBarrier reports the batches and continues after them. If their end is unknown it waits
// for a Rewind or for the Inspector, since each guess at the end would cost a connection.
func (sub *subscription) skipBarrier() error {
	p, next := sub.p, sub.barrier.next
	gap := GapError{Stream: p.name, Position: sub.last, Next: max(next, sub.last+1), Compressed: true}
	if p.gaps.tail.reportedAfter != sub.last && !sub.reportGap(gap) {
		return nil
	}
	if next > 0 {
		sub.skipTo(next - 1)
		return nil
	}
	p.gaps.tail.reportedAfter = sub.last
	p.setState(health.Subscribing, fmt.Errorf("%w; %w", &gap, errBarrier))
	var retry <-chan time.Time
	if p.r.prober.inspector(p.name) != nil { // the Inspector has failed
		retry = time.After(inspectorRetryDelay)
	}
	select {
	case reason := <-sub.closes:
		return link.CloseError(reason)
	case <-sub.lock.Done():
		return errLockLost
	case <-retry:
	case <-sub.ctx.Done():
	}
	return nil
}

var errBarrier = errors.New("on RabbitMQ 3 reading stops there; to pass over them, set Config.Inspector or move the position")
