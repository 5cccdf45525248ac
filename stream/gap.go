package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
)

const (
	// A replica can be behind, and the leader's count is refreshed every 5 s. So
	// a position must be beyond the end for this many looks before it is given up.
	recreatedAfterChecks = 6

	// maxLeadingOffsets is how many offsets a new stream may spend on stored positions
	// before its first message. A gap like that is no loss.
	maxLeadingOffsets = 32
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
	// batches, which RabbitMQ does not deliver over AMQP. If it is not known yet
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
	missingAt        int64 // a position at which the stream was seen to be missing, or -1
	longestUnchecked int64 // the longest hole that has been logged as unchecked
	connCrashed      bool  // the broker has closed the connection, perhaps at a compressed batch ahead
}

// A watch looks out for what the broker passes over in silence.
type watch struct {
	longestWithoutLoss int64 // the longest gap that was not retention's
	checkedAt          time.Time
	lagged             bool // since then
	beyondEndCount     int
	positionExists     bool // the stream is known to reach the position
	scan               batchScan
}

// checkGap finds out why there was no message at the offsets before next. It
// reports false if reading should stop.
func (sub *subscription) checkGap(next int64) (bool, error) {
	batches, unchecked := sub.compressedBefore(next)
	if sub.epoch.Context().Err() != nil {
		return false, nil
	}
	holeEnd := next
	if batches.Next > 0 {
		holeEnd = batches.First
	}
	removed, err := sub.removedBefore(holeEnd)
	switch {
	case errors.Is(err, errCompressedCrash):
		sub.logUnchecked(next, err)
	case err != nil:
		return false, err
	case removed && !sub.reportGap(GapError{Position: sub.last, Next: holeEnd}):
		return false, nil
	}
	switch {
	case sub.end.toldAfter(sub.last):
		return true, nil
	case batches.Next == 0:
		if unchecked != nil && (!removed || sub.last < 0) {
			sub.logUnchecked(next, unchecked)
		}
		return true, nil
	}
	return sub.reportGap(GapError{Position: batches.First - 1, Next: batches.Next, Compressed: true}), nil
}

// removedBefore finds out whether the offsets before next were removed, or only taken
// by stored positions or segments. Those are everywhere and asking is slow, so it asks only
// about a gap that is the longest yet, or now and then while the pass lags.
func (sub *subscription) removedBefore(next int64) (bool, error) {
	w, length := &sub.watch, next-sub.last-1
	if length > 0 && sub.last < 0 {
		if kept, err := askInspector(sub.epoch.Context(), sub.p.r.prober, sub.p.name, (*chunks.Client).FirstOffset); err == nil && kept >= 0 {
			return kept > 0, nil
		}
	}
	if length == 0 || sub.last < 0 && length <= maxLeadingOffsets || length <= w.longestWithoutLoss && (!w.lagged || time.Since(w.checkedAt) < checkInterval) {
		return false, nil
	}
	seen, err := sub.queryBounds()
	if err == nil && seen.first < 0 {
		err = fmt.Errorf("the broker did not say in time where %q begins", sub.p.name)
	}
	if err != nil {
		return false, err
	}
	if w.checkedAt, w.lagged = time.Now(), false; seen.first <= sub.last+1 {
		w.longestWithoutLoss = max(w.longestWithoutLoss, length)
		return false, nil
	}
	return true, nil
}

func (sub *subscription) queryBounds() (bounds, error) {
	return sub.p.r.prober.bounds(sub.epoch.Context(), sub.session, sub.p.name, time.Time{})
}

// checkIdle follows each second in which nothing arrived, though the pass had room.
func (sub *subscription) checkIdle() error {
	if sub.tag == 0 && sub.last >= 0 && !sub.watch.positionExists && !sub.end.toldAfter(sub.last) {
		if err := sub.checkRecreated(); err != nil || sub.watch.beyondEndCount > 0 || sub.epoch.Context().Err() != nil {
			return err
		}
	}
	return sub.checkCompressedTail()
}

// checkRecreated finds out why the message at the position has not arrived. The broker
// would wait until a new stream of the same name had grown that far.
func (sub *subscription) checkRecreated() error {
	seen, err := sub.queryBounds()
	switch {
	case errors.Is(err, errCompressedCrash):
		sub.watch.positionExists = true // as far as can be told
	case err != nil:
		return err
	case seen.last >= sub.last:
		sub.watch.beyondEndCount, sub.watch.positionExists = 0, true
	case max(seen.first, 0)+seen.count > sub.last, seen.last < 0 && seen.compressedTail:
		sub.watch.beyondEndCount = 0
	case sub.watch.beyondEndCount+1 < recreatedAfterChecks:
		sub.watch.beyondEndCount++
	default:
		return sub.restartFromBeginning()
	}
	return nil
}

// noteReached follows the first delivery.
func (sub *subscription) noteReached() {
	if sub.watch.beyondEndCount > 0 {
		sub.p.r.log.Warn("the stream ended before the position, and has now reached it; if it was deleted and made again, rewind to its first message",
			"partition", sub.p.name, "position", sub.last)
	}
}

// restartFromBeginning reads a new stream of the same name from its beginning.
func (sub *subscription) restartFromBeginning() error {
	if p := sub.p; sub.reportGap(GapError{Position: sub.last}) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pass == sub.pass {
			p.beginPass(-1)
		}
	}
	return nil
}

// reportGap tells of a gap. If the user will not have it, it closes the Reader,
// waits for the end of the pass, and reports false.
func (sub *subscription) reportGap(gap GapError) bool {
	r := sub.p.r
	gap.Stream = sub.p.name
	r.stats.NoteLoss(&gap)
	if gap.Compressed {
		r.log.Error("messages in the stream cannot be read", "error", &gap)
	} else {
		r.log.Error("messages are gone from the stream", "error", &gap)
	}
	if r.cfg.OnGap == nil {
		return true
	}
	err := r.cfg.OnGap(&gap)
	if err != nil {
		r.runner.Stop(err)
		<-sub.epoch.Context().Done()
	}
	return err == nil
}
