package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
)

// RabbitMQ 4 skips a compressed batch for an AMQP reader. What is left is a hole in
// the offsets, just like that of stored positions. For RabbitMQ 3, see barrier.go.

const compressionFix = "which RabbitMQ does not deliver over AMQP; " +
	"read them with a Config.Transport from package native, or turn compression off in their publisher (batches without it are fine)"

// maxTailInterval is the longest time between two checks of the end of an idle stream.
const maxTailInterval = 30 * time.Second

var errInspectorBehind = errors.New("the Inspector's node does not have these offsets yet")

// A batchScan is what the Inspector has found ahead of a subscription.
type batchScan struct {
	next    int64         // the first offset that is not scanned yet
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

// takeBatches removes the batches that start before the end of hole. It returns the smallest
// Span that covers their parts within hole, or zero if there are none.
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

// compressedBefore returns the compressed batches in the hole before next, or why they are
// unknown. It scans as far as deliveries have arrived, so that later holes need no new scan.
func (g *gapFinder) compressedBefore(next int64) (batches chunks.Span, unchecked error) {
	ctx, s := g.sub.ctx, &g.scan
	through := max(next, g.sub.intake.lastOffset.Load())
	for try := range 4 {
		if s.next >= next || unchecked != nil || !link.Sleep(ctx, time.Duration(try)*100*time.Millisecond) {
			break
		}
		unchecked = g.p.r.prober.walkChunks(ctx, g.p.name, max(s.next, g.sub.last+1), func(c chunks.Chunk) bool {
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
	return s.takeBatches(chunks.Span{First: g.sub.last + 1, Next: next}), unchecked
}

// logUnchecked logs a hole that may have had messages. With no Inspector every stored position makes
// such a hole. So it logs only the longest so far, and none of one offset, as a new segment leaves.
func (g *gapFinder) logUnchecked(next int64, why error) {
	p, hole := g.p, chunks.Span{First: g.sub.last + 1, Next: next}
	if errors.Is(why, errNoInspector) {
		length := hole.Next - hole.First
		if length <= max(g.longestUnchecked, 1) || g.sub.session.FailsOnCompressed() && g.sub.tag > 1 {
			return
		}
		g.longestUnchecked = length
	}
	logUncheckedHole(p.r.log, p.name, hole, why)
}

func logUncheckedHole(logger *quiet.Logger, stream string, hole chunks.Span, why error) {
	log, message := logger.Warn, "offsets with no message are stored positions, or compressed batches that are passed over"
	if errors.Is(why, errNoInspector) && hole.Next-hole.First <= maxLeadingOffsets {
		log, message = logger.Info, "a few "+message
	}
	log(message, "partition", stream, "from", hole.First, "to", hole.Next-1, "reason", why)
}

// A tailCheck is the state of the search for compressed batches after the last message. They leave no hole yet.
type tailCheck struct {
	pass          *pass
	due           time.Time
	interval      time.Duration
	count         int64 // of offsets at the last check, or unknown
	seenAfter     int64 // the offset after which one check has seen batches, or unknown
	reportedAfter int64 // the offset after which batches have been reported, or unknown
}

// checkCompressedTail reports compressed batches at the end of the stream. Two checks in a row
// must see them, since a chunk that is written but not yet replicated is not delivered either.
func (g *gapFinder) checkCompressedTail() error {
	r, tail := g.p.r, &g.tail
	inspected := r.prober.inspector(g.p.name) != nil
	if time.Now().Before(tail.due) || tail.reportedAfter == g.sub.last || g.sub.session.FailsOnCompressed() && !inspected {
		return nil
	}
	tail.interval = min(max(2*tail.interval, checkInterval), maxTailInterval)
	tail.due = time.Now().Add(tail.interval)
	seen, err := g.queryTail()
	switch {
	case err != nil:
		return fmt.Errorf("look for compressed batches: %w", err)
	case !seen.compressedTail || seen.inspected && seen.last <= g.sub.last || len(g.sub.intake.out) > 0:
		tail.seenAfter = unknown
	case seen.inspected && g.sub.session.FailsOnCompressed() && g.sub.tag > 0: // the broker is about to close the connection
	case tail.seenAfter != g.sub.last:
		tail.seenAfter, tail.due = g.sub.last, time.Time{}
	default:
		tail.reportedAfter = g.sub.last
		g.sub.reportGap(GapError{Position: g.sub.last, Next: g.sub.last + 1, Compressed: true})
	}
	return nil
}

// queryTail returns the bounds of the stream, or zero. It costs little while the stream does not grow.
func (g *gapFinder) queryTail() (bounds, error) {
	r, tail, name := g.p.r, &g.tail, g.p.name
	if seen, ok := r.prober.boundsFromInspector(g.sub.ctx, name, time.Time{}); ok || g.sub.session.FailsOnCompressed() {
		return seen, nil
	}
	count, err := countOffsets(g.sub.session, name)
	if err != nil || tail.count == count && count >= 0 && tail.seenAfter == unknown {
		return bounds{}, err
	}
	if tail.count = count; g.sub.tag > 0 || g.sub.last >= 0 {
		return boundsOverAMQP(g.sub.session, name, time.Time{})
	}
	if r.prober.inspector(name) == nil { // nothing in the stream can be read, so there is nothing to compare with
		g.logUnchecked(count, errNoInspector)
	}
	return bounds{}, nil
}
