package engine

import (
	"time"

	"github.com/ackq/ackq/internal/window"
)

const serviceRuns = 64

// A meter measures the work, for Status and for the window's controller. It counts in
// messages: a worker that takes batches of ten is ten workers. Scheduler.mu guards it.
type meter struct {
	progressAt time.Duration // when a Task last finished, reported progress, or started with nothing else active
	blockedAt  time.Duration // when Status last found no progress and a broker that takes no publishes
	workers    int           // of Run
	idle       int           // workers and callers of Next that wait

	serviceTime time.Duration // the mean time for a message, over about serviceRuns runs
	timedRuns   int           // how many it covers so far

	// Since the last Observe.
	since    time.Duration
	busy     time.Duration // the sum of all handlers' times
	busyAt   time.Duration // when busy was brought up to date
	finished int
	starved  bool
	peak     int // the most that were active or idle at once
}

// record updates the measurements as the number of active Tasks changes from active, by n.
func (m *meter) record(active, n int, now time.Duration) {
	if now > m.busyAt {
		m.busy, m.busyAt = m.busy+time.Duration(active)*(now-m.busyAt), now
	}
	if n < 0 || n > 0 && active == 0 {
		m.progressAt = now
	}
	m.finished, m.peak = m.finished-min(n, 0), max(m.peak, active+n)
}

// recordRun notes a handler run that had n messages, if it had any.
func (m *meter) recordRun(n int, took time.Duration) {
	if n > 0 {
		m.timedRuns = min(m.timedRuns+1, serviceRuns)
		m.serviceTime += (took/time.Duration(n) - m.serviceTime) / time.Duration(m.timedRuns)
	}
}

// ServiceTime returns health.Backlog.ServiceTime.
func (s *Scheduler) ServiceTime() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.meter.timedRuns > 0 {
		return s.meter.serviceTime
	}
	var soFar meter
	for _, r := range s.runs {
		soFar.recordRun(len(r.tasks), s.now()-r.since)
	}
	return soFar.serviceTime
}

// starved reports that a worker is idle for lack of messages, and not because of a gate or a key.
func (s *Scheduler) starved() bool { return s.meter.idle > 0 && s.backlog.count < s.cfg.BatchSize }

// FirstSlots returns for how many messages at once a source should prefetch at first.
func (s *Scheduler) FirstSlots() int {
	if s.pool != nil {
		return s.pool.member.LeastShare() * s.cfg.BatchSize
	}
	return s.cfg.Workers * s.cfg.BatchSize
}

// Observe returns what the Scheduler has measured since the last call.
func (e *Epoch) Observe() window.Observation {
	s, m := e.s, &e.s.meter
	s.mu.Lock()
	defer s.mu.Unlock()
	m.record(s.active.n, 0, s.now())
	o := window.Observation{
		Elapsed: m.busyAt - m.since, Busy: m.busy, Finished: m.finished, Starved: m.starved,
		Workers: max(m.workers, m.peak, 1),
		// A caller of Next may keep Envelopes until it has more, so the window leaves room for that.
		Held: len(e.waits) + e.pulled/2,
	}
	if s.pool != nil {
		o.Workers = s.pool.member.Share() * s.cfg.BatchSize
	}
	m.since, m.busy, m.finished, m.starved, m.peak = m.busyAt, 0, 0, s.starved(), s.active.n+m.idle
	return o
}
