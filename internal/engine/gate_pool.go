package engine

import "github.com/ackq/ackq/internal/share"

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
