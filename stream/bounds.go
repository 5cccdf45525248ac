package stream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A stream counts as empty if no delivery arrives in time. The wait is longer if the broker's
// count, which lags, says that it is not empty, or if there is no count.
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
	slots       *semaphore.Weighted // limits the connections of withSeparateConn
	connCrashed atomic.Bool         // the broker has closed the connection as it does at a compressed batch
	failure     atomic.Pointer[inspectorFailure]
}

// bounds are the offsets of the first and last message of a stream, or -1 if there is none.
type bounds struct {
	first, last int64
	count       int64 // of offsets: the leader's, up to some seconds old; -1 if the user may not ask

	compressedTail bool // the last messages are compressed, so last is -1 unless inspected
	inspected      bool
}

// holeAtStart returns the offsets before the first message that the stream may still have.
func (b bounds) holeAtStart() chunks.Span {
	length := min(b.first, b.count-(b.last+1-b.first))
	switch {
	case b.inspected:
		length = 0
	case b.count == 0, b.first <= maxLeadingOffsets: // the count is too old to use, or not needed
		length = b.first
	}
	return chunks.Span{First: b.first - max(length, 0), Next: b.first}
}

// bounds finds the last message, and the first one appended at from or later. A zero from means the oldest.
func (pr *prober) bounds(ctx context.Context, s *link.Session, stream string, from time.Time) (seen bounds, err error) {
	if pr.r.transport != nil { // the Conn's node may have no replica
		if seen, err = boundsFromTransport(ctx, pr.r.transport.Inspector(), stream, from); err == nil {
			seen.count, err = countOffsets(s, stream)
		} else if pr.r.transport.Context().Err() == nil {
			err = markOutage(ctx, err)
		}
		return seen, err
	}
	if seen, ok := pr.boundsFromInspector(ctx, stream, from); ok {
		seen.count, err = countOffsets(s, stream)
		return seen, err
	}
	if !pr.connCrashed.Load() {
		return boundsOverAMQP(s, stream, from)
	}
	compressed, err := pr.withSeparateConn(ctx, func(s *link.Session) (err error) {
		seen, err = boundsOverAMQP(s, stream, from)
		return err
	})
	if !compressed {
		return seen, err
	}
	// The compressed batch is at the start, at the end, or both.
	seen = bounds{last: -1, count: -1, compressedTail: true}
	compressed, err = pr.withSeparateConn(ctx, func(s *link.Session) (err error) {
		seen.first, err = firstOffsetAt(s, stream, startAt(from), startAt(from))
		return err
	})
	if compressed {
		err = fmt.Errorf("look into %q: %w", stream, errCompressedCrash)
	}
	return seen, err
}

// startAt returns the x-stream-offset argument for t.
func startAt(t time.Time) any {
	if t.IsZero() {
		return "first"
	}
	return t
}

// countOffsets returns the value for bounds.count.
func countOffsets(s *link.Session, stream string) (int64, error) {
	count, err := topology.Length(s, stream)
	if topology.AccessRefused(err) {
		return -1, nil
	} else if err != nil {
		return 0, fmt.Errorf("look into %q: %w", stream, topology.Explain(stream, err))
	}
	return int64(count), nil
}

// boundsOverAMQP subscribes at both ends of the stream, since AMQP 0-9-1 cannot ask for either offset.
func boundsOverAMQP(s *link.Session, stream string, from time.Time) (bounds, error) {
	began := time.Now()
	count, err := countOffsets(s, stream)
	seen, readable := bounds{first: -1, last: -1, count: count}, false
	if err != nil {
		return seen, err
	}
	const head, tail, oldest = 0, 1, 2
	offsets, err := probe(s, stream, []any{head: startAt(from), tail: "last", oldest: "first"}, func(subs []<-chan amqp.Delivery) error {
		wait := emptyWait + time.Since(began)
		if count > maxLeadingOffsets {
			wait += nonEmptyWait
		} else if count < 0 {
			wait += uncertainWait
		}
		var d amqp.Delivery
		if d, readable = receive(subs[oldest], wait); !readable {
			return nil
		} else if _, err := offsetOf(&d, stream); err != nil {
			return err
		}
		if d, ok := receive(subs[tail], uncertainWait+time.Since(began)); ok { // it may not be replicated yet
			seen.last, _ = header.FromStream(&d)
		}
		return nil
	})
	if err != nil {
		return seen, fmt.Errorf("look into %q: %w", stream, err)
	}
	if n := len(offsets[tail]); n > 0 {
		seen.last = offsets[tail][n-1]
	}
	if len(offsets[head]) > 0 {
		seen.first = offsets[head][0]
	}
	seen.compressedTail = readable && seen.last < 0
	return seen, nil
}

// firstOffsetAt returns the offset of the first message at from, or -1. It waits for a message at known.
func firstOffsetAt(s *link.Session, stream string, from, known any) (int64, error) {
	offsets, err := probe(s, stream, []any{from, known}, func(subs []<-chan amqp.Delivery) error {
		receive(subs[1], nonEmptyWait)
		return nil
	})
	if len(offsets[0]) == 0 {
		return -1, err
	}
	return offsets[0][0], err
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
		switch found, err := firstOffsetAt(s, stream, at, "first"); {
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
