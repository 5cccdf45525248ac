package dispatch

import (
	"time"

	"github.com/ackq/ackq/internal/window"
)

// A meter measures the work for the window's controller, counting in messages: a
// worker that takes batches of ten is ten workers. Dispatcher.mu guards it.
type meter struct {
	since    time.Duration // the last observation
	at       time.Duration // when busy was brought up to date
	busy     time.Duration
	finished int
	starved  bool

	workers int // of Start
	idle    int // workers and callers of Next that wait
	peak    int // the most that were active or waiting at once
}

// shift changes how many Tasks are active.
func (d *Dispatcher) shift(by int) {
	m := &d.meter
	if moved := by < 0 || by > 0 && d.active == 0; moved || d.cfg.Measure {
		now := d.now()
		if m.busy, m.at = m.busy+time.Duration(d.active)*(now-m.at), now; moved {
			d.journal.moved = now
		}
	}
	d.active += by
	m.finished -= min(by, 0)
	m.peak = max(m.peak, d.active)
}

// starve waits for n Tasks, or for the end.
func (d *Dispatcher) starve(n int) {
	m := &d.meter
	m.idle += n
	m.starved, m.peak = m.starved || d.wanting(), max(m.peak, d.active+m.idle)
	d.more.Wait()
	m.idle -= n
}

// wanting reports that a worker is idle for want of messages, and not because of
// a pause, a rate limit or a key.
func (d *Dispatcher) wanting() bool { return d.meter.idle > 0 && d.waiting < d.cfg.BatchSize }

// Observe returns what the Dispatcher has seen since it was last asked.
func (d *Dispatcher) Observe(e *Epoch) window.Observation {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shift(0)
	m := &d.meter
	o := window.Observation{
		Elapsed: m.at - m.since, Busy: m.busy, Finished: m.finished, Starved: m.starved,
		Workers: max(m.workers, m.peak, 1),
		// A caller of Next may hold Envelopes until it has more, so leave it room to.
		Held: len(e.waits) + e.pulled/2,
	}
	*m = meter{since: m.at, at: m.at, workers: m.workers, idle: m.idle, starved: d.wanting(), peak: d.active + m.idle}
	return o
}
