package stream

import (
	"fmt"
	"time"
)

const (
	// A replica can be behind, and the leader's count is refreshed every 5 s. So
	// a position must be beyond the end for this many looks before it is given up.
	replacedAfter = 6

	// leadingMarks is how many offsets a new stream may spend on stored positions
	// before its first message. A gap like that is no loss.
	leadingMarks = 32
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
}

// Error implements error.
func (e *GapError) Error() string {
	if e.Next <= e.Position {
		return fmt.Sprintf("stream: %q no longer reaches position %d, so it has been deleted and made again", e.Stream, e.Position)
	}
	return fmt.Sprintf("stream: retention removed offsets %d to %d of %q before they were read; keep more, or read sooner", e.Position+1, e.Next-1, e.Stream)
}

// A watch looks out for what the broker passes over in silence.
type watch struct {
	harmless int64 // the longest gap that was not retention's
	looked   time.Time
	lagged   bool // since then
	strikes  int
}

// checkGap finds out whether the offsets before next were removed, or only taken
// by stored positions or segments. Those are everywhere and asking is slow, so it asks only
// about a gap that is the longest yet, or now and then while the pass lags.
// It reports false if reading should stop.
func (sub *subscription) checkGap(next int64) (bool, error) {
	w, length := &sub.watch, next-sub.last-1
	if sub.last < 0 && length <= leadingMarks || length <= w.harmless && (!w.lagged || time.Since(w.looked) < lookEvery) {
		return true, nil
	}
	seen, err := survey(sub.session, sub.p.name, "first")
	if err == nil && seen.first < 0 {
		err = fmt.Errorf("the broker did not say in time where %q begins", sub.p.name)
	}
	if err != nil {
		return false, err
	}
	if w.looked, w.lagged = time.Now(), false; seen.first <= sub.last+1 {
		w.harmless = max(w.harmless, length)
		return true, nil
	}
	return sub.report(next), nil
}

// checkEnd finds out why the message at the position has not arrived. The broker
// would wait until a new stream of the same name had grown that far.
func (sub *subscription) checkEnd() error {
	seen, err := survey(sub.session, sub.p.name, "first")
	switch {
	case err != nil:
		return err
	case seen.last >= sub.last || max(seen.first, 0)+seen.count > sub.last:
		sub.watch.strikes = 0
	case sub.watch.strikes+1 < replacedAfter:
		sub.watch.strikes++
	default:
		return sub.startOver()
	}
	return nil
}

// noteReached follows the first delivery.
func (sub *subscription) noteReached() {
	if sub.watch.strikes > 0 {
		sub.p.r.log.Warn("the stream ended before the position, and has now reached it; if it was deleted and made again, rewind to its first message",
			"partition", sub.p.name, "position", sub.last)
	}
}

// startOver reads a new stream of the same name from its beginning.
func (sub *subscription) startOver() error {
	if p := sub.p; sub.report(0) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pass == sub.pass {
			p.begin(-1)
		}
	}
	return nil
}

// report tells of a gap. If the user will not have it, it closes the Reader,
// waits for the end of the pass, and reports false.
func (sub *subscription) report(next int64) bool {
	r, gap := sub.p.r, &GapError{Stream: sub.p.name, Position: sub.last, Next: next}
	r.dispatch.Note(gap)
	r.log.Error("messages are gone from the stream", "error", gap)
	if r.cfg.OnGap == nil {
		return true
	}
	err := r.cfg.OnGap(gap)
	if err != nil {
		r.stop(fmt.Errorf("%w: %w", ErrClosed, err))
		<-sub.epoch.Context().Done()
	}
	return err == nil
}
