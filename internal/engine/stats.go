package engine

import (
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// Stats keeps the counters and the latest errors that Status shows, and tells the hooks of them.
type Stats struct {
	s *Scheduler // whose lock guards the rest, so that counting a verdict takes no other

	counters  health.Counters
	lastErr   error
	lastErrAt time.Time
	lastLoss  error
	lastKept  error
}

func (st *Stats) note(err error) {
	if err != nil {
		st.lastErr, st.lastErrAt = err, time.Now()
	}
}

func (st *Stats) count(v envelope.Verdict) {
	switch st.note(v.Cause); v.Outcome {
	case envelope.Acked:
		st.counters.Acked++
	case envelope.Retried:
		st.counters.Retried++
	case envelope.Postponed:
		st.counters.Postponed++
	case envelope.Requeued:
		st.counters.Requeued++
	case envelope.DeadLettered:
		st.counters.DeadLettered++
	}
}

func (st *Stats) locked(f func()) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	f()
}

// Note records a source's latest error. It ignores nil.
func (st *Stats) Note(err error) { st.locked(func() { st.note(err) }) }

// Record counts a verdict that a source has given itself.
func (st *Stats) Record(v envelope.Verdict) {
	st.locked(func() { st.count(v) })
	if cfg := &st.s.cfg; cfg.Hooks.Verdict != nil {
		cfg.Hooks.Verdict(cfg.Source, v)
	}
}

// Drop counts n messages that are lost.
func (st *Stats) Drop(n int) {
	st.locked(func() { st.counters.Dropped += int64(n) })
	if cfg := &st.s.cfg; cfg.Hooks.Drop != nil {
		cfg.Hooks.Drop(cfg.Source, n)
	}
}

// NoteLoss counts one loss in the broker. The caller logs it.
func (st *Stats) NoteLoss(what error) {
	st.locked(func() { st.counters.Losses, st.lastLoss = st.counters.Losses+1, what })
	if cfg := &st.s.cfg; cfg.Hooks.Loss != nil {
		cfg.Hooks.Loss(cfg.Source, what)
	}
}

// NoteKept records that the broker may have kept messages unacked. The caller logs it.
func (st *Stats) NoteKept(what error) { st.locked(func() { st.lastKept = what }) }
