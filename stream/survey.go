package stream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
)

// Only silence shows that a stream is empty. The wait is longer if the broker's
// count, which lags, says that it is not, or if there is no count to go by.
const (
	emptyWait     = 250 * time.Millisecond
	uncertainWait = time.Second
	nonEmptyWait  = 10 * time.Second
)

var errCompressedCrash = errors.New("the stream has compressed batches, at which RabbitMQ 3 closes the connection; " +
	"turn compression off in their publisher, and set Config.Inspector or start from an offset")

// A prober finds out what a Reader's streams hold: through the Inspector if there is one, or else over AMQP.
type prober struct {
	r           *Reader
	slots       chan struct{} // limits the connections of onOwnConn
	connCrashed atomic.Bool   // the broker has closed the connection as it does at a compressed batch
	failure     atomic.Pointer[inspectorFailure]
}

// An bounds is what a survey saw. An offset is -1 if there was no message.
type bounds struct {
	first, last int64
	count       int64 // of offsets: the leader's, up to some seconds old; -1 if the user may not ask

	compressedTail bool // the last messages are compressed, so last is -1 unless inspected
	inspected      bool
}

// holeAtStart returns the offsets before the first message that the stream may still have.
func (e bounds) holeAtStart() chunks.Span {
	length := min(e.first, e.count-(e.last+1-e.first))
	switch {
	case e.inspected:
		length = 0
	case e.count == 0, e.first <= maxLeadingOffsets: // the count is too old to go by, or not needed
		length = e.first
	}
	return chunks.Span{First: e.first - max(length, 0), Next: e.first}
}

// bounds finds the first message that was appended at from or later, or with a zero
// from the first of all, and the last message.
func (sv *prober) bounds(ctx context.Context, s *link.Session, stream string, from time.Time) (seen bounds, err error) {
	if seen, ok := sv.boundsFromInspector(ctx, stream, from); ok {
		seen.count, err = countOffsets(s, stream)
		return seen, err
	}
	if !sv.connCrashed.Load() {
		return boundsOverAMQP(s, stream, from)
	}
	compressed, err := sv.withSeparateConn(ctx, func(s *link.Session) (err error) {
		seen, err = boundsOverAMQP(s, stream, from)
		return err
	})
	if !compressed {
		return seen, err
	}
	// It was at the start, at the end, or both.
	seen = bounds{last: -1, count: -1, compressedTail: true}
	compressed, err = sv.withSeparateConn(ctx, func(s *link.Session) (err error) {
		seen.first, err = peek(s, stream, startAt(from), startAt(from))
		return err
	})
	if compressed {
		err = fmt.Errorf("look into %q: %w", stream, errCompressedCrash)
	}
	return seen, err
}

func startAt(t time.Time) any {
	if t.IsZero() {
		return "first"
	}
	return t
}

// countOffsets returns an extent's count.
func countOffsets(s *link.Session, stream string) (int64, error) {
	count, err := topology.Length(s, stream)
	if topology.AccessRefused(err) {
		return -1, nil
	} else if err != nil {
		return 0, fmt.Errorf("look into %q: %w", stream, topology.Explain(stream, err))
	}
	return int64(count), nil
}

// boundsOverAMQP is a survey over AMQP 0-9-1, which cannot ask for either message, so it
// subscribes at both. The broker serves a channel's subscriptions to a stream together, so
// once the latest has had a delivery, silence on an earlier one means that nothing is there.
func boundsOverAMQP(s *link.Session, stream string, from time.Time) (bounds, error) {
	began := time.Now()
	count, err := countOffsets(s, stream)
	seen := bounds{first: -1, last: -1, count: count}
	if err != nil {
		return seen, err
	}
	err = s.With(func(ch *amqp.Channel) error {
		subs := subscriptions{ch: ch, stream: stream}
		heads := subs.add(startAt(from), 1)
		tails := subs.add("last", window.Max) // which is a whole chunk
		oldest := subs.add("first", 1)
		if subs.err != nil {
			return subs.err
		}
		wait := emptyWait + time.Since(began)
		if count > maxLeadingOffsets {
			wait += nonEmptyWait
		} else if count < 0 {
			wait += uncertainWait
		}
		d, readable := receive(oldest, wait)
		if readable {
			if _, err := offsetOf(&d, stream); err != nil {
				return err
			}
			if d, ok := receive(tails, uncertainWait+time.Since(began)); ok { // it may not be replicated yet
				seen.last, _ = header.FromStream(&d)
			}
		}
		if err := subs.cancel(); err != nil {
			return err
		}
		for d := range tails {
			seen.last, _ = header.FromStream(&d)
		}
		seen.first, seen.compressedTail = firstOffset(heads), readable && seen.last < 0
		return subs.drain()
	})
	if err != nil {
		return seen, fmt.Errorf("look into %q: %w", stream, err)
	}
	return seen, nil
}

// peek returns the offset of the first message at from, or -1. It waits for a message at known.
func peek(s *link.Session, stream string, from, known any) (offset int64, err error) {
	err = s.With(func(ch *amqp.Channel) error {
		subs := subscriptions{ch: ch, stream: stream}
		heads, later := subs.add(from, 1), subs.add(known, 1)
		if subs.err != nil {
			return subs.err
		}
		receive(later, nonEmptyWait)
		if err := subs.cancel(); err != nil {
			return err
		}
		offset = firstOffset(heads)
		return subs.drain()
	})
	return offset, err
}

// lastReadable searches a stream that ends in compressed batches for the message before them.
func lastReadable(s *link.Session, stream string) (int64, error) {
	if s.FailsOnCompressed() {
		return 0, fmt.Errorf("find the end of %q: %w", stream, errCompressedCrash)
	}
	last := int64(-1)
	for step, beyond := int64(1), int64(-1); beyond < 0 || beyond > last+1; step *= 2 {
		at := last + step
		if beyond >= 0 {
			at = (last + beyond) / 2
		}
		switch found, err := peek(s, stream, at, "first"); {
		case err != nil:
			return 0, fmt.Errorf("find the end of %q: %w", stream, err)
		case found < 0:
			beyond = at
		default:
			last = found
		}
	}
	return last, nil
}
