package dispatch

import (
	"time"

	"github.com/ackq/ackq/internal/window"
)

// A meter measures the work for the window's controller. Dispatcher.mu guards it.
type meter struct {
	since    time.Time     // the last observation
	at       time.Duration // how long after that busy was brought up to date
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
	if d.cfg.Measure {
		now := time.Since(m.since)
		m.busy, m.at = m.busy+time.Duration(d.active)*(now-m.at), now
	}
	d.active += by
	m.finished -= min(by, 0)
	m.peak = max(m.peak, d.active)
}

// starve waits for a Task, or for the end.
func (d *Dispatcher) starve() {
	m := &d.meter
	m.idle++
	m.starved, m.peak = true, max(m.peak, d.active+m.idle)
	d.more.Wait()
	m.idle--
}

// Observe returns what the Dispatcher has seen since it was last asked.
func (d *Dispatcher) Observe(e *Epoch) window.Observation {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shift(0)
	m := &d.meter
	o := window.Observation{
		Elapsed: m.at, Busy: m.busy, Finished: m.finished, Starved: m.starved,
		Workers: max(m.workers, m.peak, 1),
		// A caller of Next may hold Envelopes until it has more, so leave it room to.
		Held: len(e.waits) + e.pulled/2,
	}
	*m = meter{since: m.since.Add(m.at), workers: m.workers, idle: m.idle, starved: m.idle > 0, peak: d.active + m.idle}
	return o
}
