package engine

import (
	"slices"
	"time"

	"github.com/ackq/ackq/internal/share"
)

// maxIdleWorkers is how many goroutines wait for messages in a Scheduler that shares a pool. More
// start as they are needed. Otherwise each queue would have one for every worker of the pool.
const maxIdleWorkers = 4

// A poolGate is closed until the shared pool has a worker for this Scheduler. It stays
// closed in a drain too, since the pool is a limit that handlers rely on.
type poolGate struct {
	member  *share.Member
	offered bool // at the latest Admit
	wanting bool // the same: more could start than it was offered
}

func newPoolGate(s *Scheduler) *poolGate {
	return &poolGate{member: s.cfg.Pool.Join(s.cfg.Weight, s.cfg.Workers, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.more.Signal()
	})}
}

func (g *poolGate) Admit(r *Request) {
	want := 0
	if r.N() > 0 {
		want = (r.s.ready.len + r.size - 1) / r.size
	}
	offered := g.member.Ask(want)
	if g.offered, g.wanting = offered > 0, want > offered; g.wanting && !g.offered {
		r.Limit(0)
		r.noWorker = true
	}
	r.wakeNext = r.wakeNext || offered > 1
}

func (g *poolGate) Reason(r *Request) Reason {
	if r.WorkerWaits() && g.wanting {
		return Reasonf("pool", "waiting for a worker: all %d of the shared pool are busy", share.Size(r.s.cfg.Pool))
	}
	return Reason{}
}

// A poolReturnGate gives back the workers that the poolGate was offered, if a gate after that has closed.
type poolReturnGate struct{ pool *poolGate }

func (g poolReturnGate) Admit(r *Request) {
	if r.N() == 0 && g.pool.offered {
		g.pool.member.Ask(0)
		g.pool.wanting = false
	}
}

func (poolReturnGate) Reason(*Request) Reason { return Reason{} }

// enterPool takes the worker that the gate was offered, and makes sure that a goroutine is there for the next.
func (w *worker) enterPool() {
	if s := w.s; s.pool != nil {
		if w.poolRun = s.pool.member.Start(); s.meter.idle == 0 && len(s.runs) < s.cfg.Workers {
			s.addWorker(w.handler)
		}
	}
}

// leavePool frees the pool's worker, if w has one. The gate must be asked next.
func (w *worker) leavePool() {
	if w.poolRun != (share.Run{}) {
		w.poolRun.End()
		w.poolRun = share.Run{}
	}
}

// endIfSpare reports whether w's goroutine should end, because enough others wait.
func (w *worker) endIfSpare() bool {
	s := w.s
	if s.pool == nil || s.meter.idle < maxIdleWorkers*w.handler.size {
		return false
	}
	s.runs = slices.DeleteFunc(s.runs, func(r *run) bool { return r == &w.run })
	return true
}

// TakeBackLate removes and returns the deliveries of e that wait for the pool, if one has waited
// for longer than limit. It leaves those that have run, and those from PushAhead. The caller settles them.
func (e *Epoch) TakeBackLate(limit time.Duration) (taken []Delivery) {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	untouched := func(t *Task) bool { return t.epoch == e && t.current == &t.first && !t.ahead }
	t := s.ready.head
	for t != nil && !untouched(t) {
		t = t.next
	}
	if !s.pool.wanting || t == nil || s.now()-t.arrived < limit {
		return nil
	}
	for range s.ready.moveToFront(s.ready.len, untouched) {
		t = s.ready.pop()
		s.advance(t, onStale)
		taken = append(taken, t.from)
	}
	return taken
}

// FirstSlots returns for how many messages at once a source should prefetch at first.
func (s *Scheduler) FirstSlots() int {
	if s.pool != nil {
		return s.pool.member.LeastShare() * s.cfg.BatchSize
	}
	return s.cfg.Workers * s.cfg.BatchSize
}
