package dispatch

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

const defaultStuckAfter = 5 * time.Minute

// A journal is what Complete reports. Dispatcher.mu guards it.
type journal struct {
	counters  health.Counters
	moved     time.Duration // when something last finished, or started with nothing else active
	excused   time.Duration // when the broker was last to blame for a standstill
	lastErr   error
	lastErrAt time.Time
	lastLoss  error

	status   func() health.Status // the source's, once it has started
	watching bool                 // see watchWindow
}

func (j *journal) note(err error) {
	if err != nil {
		j.lastErr, j.lastErrAt = err, time.Now()
	}
}

func (j *journal) verdict(v envelope.Verdict) {
	switch j.note(v.Cause); v.Outcome {
	case envelope.Acked:
		j.counters.Acked++
	case envelope.Retried:
		j.counters.Retried++
	case envelope.Postponed:
		j.counters.Postponed++
	case envelope.Requeued:
		j.counters.Requeued++
	case envelope.DeadLettered:
		j.counters.DeadLettered++
	}
}

// Note records the source's latest error.
func (d *Dispatcher) Note(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.journal.note(err)
}

// Record counts a verdict that the source has given itself.
func (d *Dispatcher) Record(v envelope.Verdict) {
	d.mu.Lock()
	d.journal.verdict(v)
	d.mu.Unlock()
	if d.cfg.Hooks.Verdict != nil {
		d.cfg.Hooks.Verdict(d.cfg.Source, v)
	}
}

// Drop counts n messages that are lost.
func (d *Dispatcher) Drop(n int) {
	d.mu.Lock()
	d.journal.counters.Dropped += int64(n)
	d.mu.Unlock()
	if d.cfg.Hooks.Drop != nil {
		d.cfg.Hooks.Drop(d.cfg.Source, n)
	}
}

// NoteLoss counts one loss in the broker. The caller logs it.
func (d *Dispatcher) NoteLoss(what error) {
	d.mu.Lock()
	d.journal.counters.Losses++
	d.journal.lastLoss = what
	d.mu.Unlock()
	if d.cfg.Hooks.Loss != nil {
		d.cfg.Hooks.Loss(d.cfg.Source, what)
	}
}

// Complete adds what the Dispatcher knows to a source's account of itself. While
// the broker takes no publishes, a handler that waits is not stuck.
func (d *Dispatcher) Complete(s health.Status, publishing error) health.Status {
	full := d.cfg.WindowFull != nil && d.cfg.WindowFull()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cfg.WindowFull == nil {
		full = s.Window > 0 && d.active+d.waiting+d.delayed >= s.Window
	}
	j := &d.journal
	s.Name, s.Active, s.Waiting = d.cfg.Source.Name, d.active, d.waiting
	s.Counters, s.LastErr, s.LastErrAt, s.LastLoss = j.counters, j.lastErr, j.lastErrAt, j.lastLoss
	d.explain(&s, full)
	limit := cmp.Or(d.cfg.StuckAfter, max(defaultStuckAfter, 2*min(d.cfg.Timeout, 1<<61)))
	switch still := d.now() - j.moved; {
	case d.active == 0 || still < limit || s.State == health.Draining || s.State == health.Closed:
	case publishing != nil:
		s.State, s.Err, j.excused = health.Stalled, publishing, d.now()
	case d.now()-j.excused >= min(limit, time.Minute):
		s.State = health.Stuck
		s.Err = fmt.Errorf("%d in hand, and none has finished for %v; a handler hangs, or an Envelope from Next was given no verdict", d.active, still.Round(time.Second))
	}
	return s
}

// Announce tells the hooks that the source has started, and returns what tells
// them that it has stopped.
func (d *Dispatcher) Announce(status func() health.Status) (stopped func()) {
	d.mu.Lock()
	d.journal.status = status
	d.mu.Unlock()
	if start := d.cfg.Hooks.Start; start != nil {
		stopped = start(d.cfg.Source, status)
	}
	if stopped == nil {
		return func() {}
	}
	return stopped
}
