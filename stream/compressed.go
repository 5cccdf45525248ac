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

// maxEndPause is the longest time between two looks at the end of an idle stream.
const maxEndPause = 30 * time.Second

var errInspectorBehind = errors.New("the Inspector's node does not have these offsets yet")

// A scan is what the Inspector has found ahead of a subscription.
type scan struct {
	next    int64         // the offset that it has got to
	batches []chunks.Span // those that are compressed; neighbours are merged
}

func (s *scan) add(c chunks.Chunk) {
	for _, batch := range c.Compressed {
		if n := len(s.batches); n > 0 && s.batches[n-1].Next == batch.First {
			s.batches[n-1].Next = batch.Next
		} else {
			s.batches = append(s.batches, batch)
		}
	}
	s.next = c.Next
}

// take forgets the batches before the end of hole, and returns the least Span that
// covers their parts within it. That is zero if there are none.
func (s *scan) take(hole chunks.Span) (covered chunks.Span) {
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
	through := max(next, sub.intake.latest.Load())
	for try := range 4 {
		if s.next >= next || unchecked != nil || !link.Sleep(ctx, time.Duration(try)*100*time.Millisecond) {
			break
		}
		unchecked = sub.p.r.surveyor.walkChunks(ctx, sub.p.name, max(s.next, sub.last+1), func(c chunks.Chunk) bool {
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
	return s.take(chunks.Span{First: sub.last + 1, Next: next}), unchecked
}

// noteUnchecked logs a hole that may hide messages. With no Inspector every stored position
// makes one, so it logs only the longest yet, and none as short as a new segment leaves.
func (sub *subscription) noteUnchecked(next int64, why error) {
	p, hole := sub.p, chunks.Span{First: sub.last + 1, Next: next}
	if errors.Is(why, errNoInspector) {
		length := hole.Next - hole.First
		if length <= max(p.gaps.unchecked, 1) || sub.session.FailsOnCompressed() && sub.tag > 1 {
			return
		}
		p.gaps.unchecked = length
	}
	p.r.surveyor.logUnchecked(p.name, hole, why)
}

func (sv *surveyor) logUnchecked(stream string, hole chunks.Span, why error) {
	log, message := sv.r.log.Warn, "offsets with no message are stored positions, or compressed batches that are passed over"
	if errors.Is(why, errNoInspector) && hole.Next-hole.First <= leadingMarks {
		log, message = sv.r.log.Info, "a few "+message
	}
	log(message, "partition", stream, "from", hole.First, "to", hole.Next-1, "reason", why)
}

// An endWatch looks for compressed batches after the last message, which leave no hole yet.
type endWatch struct {
	due     time.Time
	pause   time.Duration
	count   *int64 // of offsets, at the last look
	suspect *int64 // the offset after which one look has seen them
	told    *int64 // the offset after which they have been reported
}

func (w *endWatch) toldAfter(offset int64) bool { return w.told != nil && *w.told == offset }

// checkCompressedEnd takes two looks in a row to be sure, since a chunk that
// is written but not yet replicated is silent too.
func (sub *subscription) checkCompressedEnd() error {
	r, w := sub.p.r, &sub.end
	inspected := r.surveyor.inspector(sub.p.name) != nil
	if time.Now().Before(w.due) || w.toldAfter(sub.last) || sub.session.FailsOnCompressed() && !inspected {
		return nil
	}
	w.pause = min(max(2*w.pause, lookEvery), maxEndPause)
	w.due = time.Now().Add(w.pause)
	seen, err := sub.surveyEnd()
	switch {
	case err != nil:
		return fmt.Errorf("look for compressed batches: %w", err)
	case !seen.compressedEnd || seen.inspected && seen.last <= sub.last || len(sub.intake.out) > 0:
		w.suspect = nil
	case seen.inspected && sub.session.FailsOnCompressed() && sub.tag > 0: // it is about to close the connection
	case w.suspect == nil || *w.suspect != sub.last:
		w.suspect, w.due = ptr(sub.last), time.Time{}
	default:
		w.told = ptr(sub.last)
		sub.report(GapError{Position: sub.last, Next: sub.last + 1, Compressed: true})
	}
	return nil
}

// surveyEnd is a survey that costs little while the stream does not grow.
func (sub *subscription) surveyEnd() (extent, error) {
	r, w, name := sub.p.r, &sub.end, sub.p.name
	if seen, ok := r.surveyor.inspect(sub.epoch.Context(), name, time.Time{}); ok || sub.session.FailsOnCompressed() {
		return seen, nil
	}
	count, err := countOffsets(sub.session, name)
	if err != nil || w.count != nil && *w.count == count && count >= 0 && w.suspect == nil {
		return extent{}, err
	}
	if w.count = &count; sub.tag > 0 || sub.last >= 0 {
		return surveyOn(sub.session, name, time.Time{})
	}
	if r.surveyor.inspector(name) == nil { // nothing in the stream can be read, so there is nothing to compare with
		sub.noteUnchecked(count, errNoInspector)
	}
	return extent{}, nil
}
