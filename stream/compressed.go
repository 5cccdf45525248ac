package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
)

// RabbitMQ 4 skips a compressed batch for an AMQP reader. What is left is a hole in
// the offsets, just like that of stored positions. For RabbitMQ 3, see barrier.go.

const compressionFix = "which RabbitMQ does not deliver over AMQP; " +
	"turn compression off in their publisher (batches without it are fine), and read these with a stream client"

// maxTailInterval is the longest time between two looks at the end of an idle stream.
const maxTailInterval = 30 * time.Second

var errInspectorBehind = errors.New("the Inspector's node does not have these offsets yet")

// A batchScan is what the Inspector has found ahead of a subscription.
type batchScan struct {
	next    int64         // the offset that it has got to
	batches []chunks.Span // those that are compressed; neighbours are merged
}

func (s *batchScan) add(c chunks.Chunk) {
	for _, batch := range c.Compressed {
		if n := len(s.batches); n > 0 && s.batches[n-1].Next == batch.First {
			s.batches[n-1].Next = batch.Next
		} else {
			s.batches = append(s.batches, batch)
		}
	}
	s.next = c.Next
}

// takeBatches forgets the batches before the end of hole, and returns the least Span that
// covers their parts within it. That is zero if there are none.
func (s *batchScan) takeBatches(hole chunks.Span) (covered chunks.Span) {
	for ; len(s.batches) > 0 && s.batches[0].First < hole.Next; s.batches = s.batches[1:] {
		if batch := s.batches[0]; batch.Next > hole.First {
			if covered.Next == 0 {
				covered.First = max(batch.First, hole.First)
			}
			covered.Next = batch.Next
		}
	}
	return covered
}

// compressedBefore returns where the hole before next has compressed batches, or why
// that is unknown. It looks as far as deliveries have arrived, to serve later holes too.
func (sub *subscription) compressedBefore(next int64) (batches chunks.Span, unchecked error) {
	ctx, s := sub.epoch.Context(), &sub.watch.scan
	through := max(next, sub.intake.lastOffset.Load())
	for try := range 4 {
		if s.next >= next || unchecked != nil || !link.Sleep(ctx, time.Duration(try)*100*time.Millisecond) {
			break
		}
		unchecked = sub.p.r.prober.walkChunks(ctx, sub.p.name, max(s.next, sub.last+1), func(c chunks.Chunk) bool {
			s.add(c)
			return c.Next <= through
		})
	}
	switch {
	case s.next >= next:
		unchecked = nil
	case unchecked == nil:
		unchecked = errInspectorBehind
	}
	return s.takeBatches(chunks.Span{First: sub.last + 1, Next: next}), unchecked
}

// logUnchecked logs a hole that may hide messages. With no Inspector every stored position
// makes one, so it logs only the longest yet, and none as short as a new segment leaves.
func (sub *subscription) logUnchecked(next int64, why error) {
	p, hole := sub.p, chunks.Span{First: sub.last + 1, Next: next}
	if errors.Is(why, errNoInspector) {
		length := hole.Next - hole.First
		if length <= max(p.gaps.longestUnchecked, 1) || sub.session.FailsOnCompressed() && sub.tag > 1 {
			return
		}
		p.gaps.longestUnchecked = length
	}
	p.r.prober.logUnchecked(p.name, hole, why)
}

func (sv *prober) logUnchecked(stream string, hole chunks.Span, why error) {
	log, message := sv.r.log.Warn, "offsets with no message are stored positions, or compressed batches that are passed over"
	if errors.Is(why, errNoInspector) && hole.Next-hole.First <= maxLeadingOffsets {
		log, message = sv.r.log.Info, "a few "+message
	}
	log(message, "partition", stream, "from", hole.First, "to", hole.Next-1, "reason", why)
}

// An tailCheck looks for compressed batches after the last message, which leave no hole yet.
type tailCheck struct {
	due           time.Time
	interval      time.Duration
	count         *int64 // of offsets, at the last look
	seenAfter     *int64 // the offset after which one look has seen them
	reportedAfter *int64 // the offset after which they have been reported
}

func (w *tailCheck) toldAfter(offset int64) bool {
	return w.reportedAfter != nil && *w.reportedAfter == offset
}

// checkCompressedTail takes two looks in a row to be sure, since a chunk that
// is written but not yet replicated is silent too.
func (sub *subscription) checkCompressedTail() error {
	r, w := sub.p.r, &sub.end
	inspected := r.prober.inspector(sub.p.name) != nil
	if time.Now().Before(w.due) || w.toldAfter(sub.last) || sub.session.FailsOnCompressed() && !inspected {
		return nil
	}
	w.interval = min(max(2*w.interval, checkInterval), maxTailInterval)
	w.due = time.Now().Add(w.interval)
	seen, err := sub.queryTail()
	switch {
	case err != nil:
		return fmt.Errorf("look for compressed batches: %w", err)
	case !seen.compressedTail || seen.inspected && seen.last <= sub.last || len(sub.intake.out) > 0:
		w.seenAfter = nil
	case seen.inspected && sub.session.FailsOnCompressed() && sub.tag > 0: // it is about to close the connection
	case w.seenAfter == nil || *w.seenAfter != sub.last:
		w.seenAfter, w.due = ptr(sub.last), time.Time{}
	default:
		w.reportedAfter = ptr(sub.last)
		sub.reportGap(GapError{Position: sub.last, Next: sub.last + 1, Compressed: true})
	}
	return nil
}

// queryTail is a survey that costs little while the stream does not grow.
func (sub *subscription) queryTail() (bounds, error) {
	r, w, name := sub.p.r, &sub.end, sub.p.name
	if seen, ok := r.prober.boundsFromInspector(sub.epoch.Context(), name, time.Time{}); ok || sub.session.FailsOnCompressed() {
		return seen, nil
	}
	count, err := countOffsets(sub.session, name)
	if err != nil || w.count != nil && *w.count == count && count >= 0 && w.seenAfter == nil {
		return bounds{}, err
	}
	if w.count = &count; sub.tag > 0 || sub.last >= 0 {
		return boundsOverAMQP(sub.session, name, time.Time{})
	}
	if r.prober.inspector(name) == nil { // nothing in the stream can be read, so there is nothing to compare with
		sub.logUnchecked(count, errNoInspector)
	}
	return bounds{}, nil
}
