package engine

import (
	"context"
	"sync"
	"time"
)

// A Scheduler decides which message may start next. It is safe for concurrent use.
type Scheduler struct {
	cfg    Config
	born   time.Time
	ctx    context.Context // the parent of handlers' contexts
	cancel context.CancelCauseFunc
	gates  gates
	pool   *poolGate // nil if its workers are its own

	onDelayed func() // called, locked, when a Task begins a wait in place

	_ CacheLinePad

	Stats Stats

	mu      sync.Mutex
	more    sync.Cond       // signalled when a Task may be able to start, and at the end
	ready   fifo            // the Tasks that are Ready
	keys    map[string]fifo // the keys in use, and the Tasks that wait for each
	holding []*Epoch        // those that are under a Hold
	backlog backlog
	active  counter // the Tasks that are handed out, less stale ones from Next
	runs    []*run  // one for each worker
	drain   drain
	meter   meter
	request Request // reused, so that asking the gates allocates nothing
}

func newScheduler(cfg Config, gates ...Gate) *Scheduler {
	s := &Scheduler{cfg: cfg.withDefaults(), born: time.Now(), keys: map[string]fifo{}, onDelayed: func() {}}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.more.L, s.request.s, s.Stats.s = &s.mu, s, s
	s.backlog = backlog{extra: s.cfg.BatchSize - 1, room: make(chan struct{}, 1)}
	s.drain.begun, s.drain.done = make(chan struct{}), make(chan struct{})
	s.addGates(gates)
	return s
}

// now is the Scheduler's clock: the time since its start. It is cheaper to read and to keep than a time.Time.
func (s *Scheduler) now() time.Duration { return time.Since(s.born) }

// Now returns the time on the clock of Task.Due.
func (s *Scheduler) Now() time.Duration { return s.now() }

// makeReady queues t, which has its key. If t is not due yet, it waits in place first.
func (s *Scheduler) makeReady(t *Task) {
	if t.Due != 0 && t.Due > s.now() {
		s.addWait(t, &wait{next: t.current, cause: "put off"})
		return
	}
	if isHeld(t) {
		t.epoch.held.push(t)
		s.move(t, onHold)
		return
	}
	s.ready.push(t)
	s.move(t, onReady)
	s.more.Signal()
}

// take hands out up to n Tasks that may start now, and appends them to tasks.
func (s *Scheduler) take(tasks []*Task, n int, now time.Duration) []*Task {
	if s.checkRunContext(); s.ready.len == 0 || s.stopped() {
		n = 0
	}
	r := s.askGates(n, now)
	n = min(r.n, s.ready.len)
	for range n {
		t := s.ready.pop()
		s.move(t, onHandOut)
		if t.current.autoAcked = t.from.HandOut(); t.current.autoAcked {
			s.move(t, onSettle)
		}
		t.epoch.handedOut.add(1)
		tasks = append(tasks, t)
	}
	if n > 0 {
		s.Stats.counters.HandedOut += int64(n)
		if s.addActive(n, now); r.wakeNext && s.ready.len > 0 {
			s.more.Signal()
		}
	}
	return tasks
}

// finish records that the handler of t has returned. The caller then counts t out by addActive.
func (s *Scheduler) finish(t *Task) {
	s.advance(t, onReturn)
	t.epoch.handedOut.add(-1)
}

// addActive changes how many Tasks are being handled. A fall may end the drain.
func (s *Scheduler) addActive(n int, now time.Duration) {
	s.meter.record(s.active.n, n, now)
	if s.active.add(n); n <= 0 {
		s.checkDrained()
	}
}

// waitForMore blocks a worker or a caller of Next that wants n Tasks, until there may be some.
func (s *Scheduler) waitForMore(n int) {
	m := &s.meter
	m.idle += n
	m.starved, m.peak = m.starved || s.starved(), max(m.peak, s.active.n+m.idle)
	s.more.Wait()
	m.idle -= n
}

// Wake makes the workers ask the gates again. A Gate calls it, unlocked, when it has opened.
func (s *Scheduler) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.more.Broadcast()
}
