package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
)

const (
	// maxLeadingOffsets is how many offsets a new stream may use for stored positions
	// before its first message. Such a hole is no loss.
	maxLeadingOffsets = 32

	checkInterval = time.Second
)

// A GapError reports messages that a Reader will never get.
type GapError struct {
	// Stream is the stream: for a super stream, the partition's own name.
	Stream string

	// Position is the offset up to which it had been read, or -1 if the Store
	// has lost that to retention too.
	Position int64

	// Next is the offset at which reading goes on. Retention has removed what lay
	// between, though stored positions and segments take offsets too, so that may be fewer
	// messages or none. Next is 0 if the stream has been deleted and made again.
	Next int64

	// Compressed says that the messages are still in the stream, in compressed
	// batches, which only a Config.Transport can read. If it is not known yet
	// where those end, Next is Position+1.
	Compressed bool
}

// Error implements error.
func (e *GapError) Error() string {
	switch {
	case e.Compressed && e.Next == e.Position+1:
		return fmt.Sprintf("stream: %q has compressed batches at or after offset %d, %s", e.Stream, e.Next, compressionFix)
	case e.Compressed:
		return fmt.Sprintf("stream: %q has compressed batches at offsets %d to %d, %s", e.Stream, e.Position+1, e.Next-1, compressionFix)
	case e.Next <= e.Position:
		return fmt.Sprintf("stream: %q no longer reaches position %d, so it has been deleted and made again", e.Stream, e.Position)
	}
	return fmt.Sprintf("stream: retention removed offsets %d to %d of %q before they were read; keep more, or read sooner; "+
		"a policy with max-age or max-length-bytes overrides the stream's own retention", e.Position+1, e.Next-1, e.Stream)
}

// A gapHistory is what a partition's earlier subscriptions have found out about gaps.
type gapHistory struct {
	missingAt        int64     // a position at which the stream was seen to be missing, or -1
	longestUnchecked int64     // the longest hole that logUnchecked has logged
	connCrashed      bool      // the broker has closed the connection, perhaps at a compressed batch ahead
	tail             tailCheck // reset for each pass
}

// A gapFinder finds and reports the messages that the broker skips without an error. A hole is a
// range of offsets with no delivery. It is a gap only if it had messages: stored positions and
// new segments use offsets too.
type gapFinder struct {
	*gapHistory
	sub  *subscription
	p    *partition
	scan batchScan

	longestWithoutLoss int64     // the longest hole that retention did not cause
	checkedAt          time.Time // when removedBefore last asked the broker
	lagged             bool      // the pass has had no room at some time since checkedAt
}

func newGapFinder(sub *subscription) gapFinder {
	if gaps := &sub.p.gaps; gaps.tail.pass != sub.pass {
		gaps.tail = tailCheck{pass: sub.pass, count: unknown, seenAfter: unknown, reportedAfter: unknown}
	}
	return gapFinder{gapHistory: &sub.p.gaps, sub: sub, p: sub.p}
}

// checkHole finds out why the offsets before next had no message. It reports false if reading must stop.
func (g *gapFinder) checkHole(next int64) (bool, error) {
	batches, unchecked := g.compressedBefore(next)
	if g.sub.ctx.Err() != nil {
		return false, nil
	}
	holeEnd := next
	if batches.Next > 0 {
		holeEnd = batches.First
	}
	removed, err := g.removedBefore(holeEnd)
	switch {
	case errors.Is(err, errCompressedCrash):
		g.logUnchecked(next, err)
	case err != nil:
		return false, err
	case removed && !g.sub.reportGap(GapError{Position: g.sub.last, Next: holeEnd}):
		return false, nil
	}
	switch {
	case g.tail.reportedAfter == g.sub.last: // checkCompressedTail or skipBarrier has reported this hole
	case batches.Next != 0:
		return g.sub.reportGap(GapError{Position: batches.First - 1, Next: batches.Next, Compressed: true}), nil
	case unchecked != nil && (!removed || g.sub.last < 0):
		g.logUnchecked(next, unchecked)
	}
	return true, nil
}

// removedBefore reports whether retention removed the offsets before next. Holes are common and
// asking is slow. So it asks only about the longest hole so far, or once a second while the pass lags.
func (g *gapFinder) removedBefore(next int64) (bool, error) {
	length := next - g.sub.last - 1
	if length > 0 && g.sub.last < 0 {
		if kept, err := askInspector(g.sub.ctx, g.p.r.prober, g.p.name, (*chunks.Client).FirstOffset); err == nil && kept >= 0 {
			return kept > 0, nil
		}
	}
	if length == 0 || g.sub.last < 0 && length <= maxLeadingOffsets || length <= g.longestWithoutLoss && (!g.lagged || time.Since(g.checkedAt) < checkInterval) {
		return false, nil
	}
	seen, err := g.p.r.prober.bounds(g.sub.ctx, g.sub.session, g.p.name, time.Time{})
	if err == nil && seen.first < 0 {
		err = fmt.Errorf("the broker did not say in time where %q begins", g.p.name)
	}
	if err != nil {
		return false, err
	}
	if g.checkedAt, g.lagged = time.Now(), false; seen.first <= g.sub.last+1 {
		g.longestWithoutLoss = max(g.longestWithoutLoss, length)
		return false, nil
	}
	return true, nil
}

// checkIdle runs after each second in which the pass had room and nothing arrived.
func (g *gapFinder) checkIdle() error {
	if g.sub.tag == 0 && g.sub.last >= 0 && !g.sub.positionExists && g.tail.reportedAfter != g.sub.last {
		if err := g.sub.checkRecreated(); err != nil || g.sub.beyondEndCount > 0 || g.sub.ctx.Err() != nil {
			return err
		}
	}
	return g.checkCompressedTail()
}
