package engine

// A batchGate is closed while a batch is not full, for up to Options.BatchWait.
type batchGate struct {
	unbatched int // ready Tasks that share no batch
}

func (g *batchGate) Moved(t *Task, from, to State) {
	switch s := t.epoch.s; to {
	case Ready:
		t.readyAt = s.now()
	case BehindKey:
		s.more.Signal() // it counts toward a batch
	}
	if t.Unbatched && to == Ready {
		g.unbatched++
	} else if t.Unbatched && from == Ready {
		g.unbatched--
	}
}

func (g *batchGate) Admit(r *Request) {
	for i, t := 0, r.Head(); g.unbatched > 0 && i < r.N() && t != nil; i, t = i+1, t.next {
		if t.Unbatched {
			r.Limit(max(i, 1))
		}
	}
	// Messages that wait for a key count too. They fill the window, so no others may come.
	if b := &r.s.backlog; r.N() > 0 && b.count < r.size && !b.full && !r.Draining() {
		r.CloseUntil(r.Head().readyAt + r.s.cfg.BatchWait)
	}
	r.wakeNext = true
}

func (g *batchGate) Reason(r *Request) Reason {
	if s := r.s; r.WorkerWaits() && s.backlog.count < r.size && r.Now() < r.Head().readyAt+s.cfg.BatchWait {
		return Reasonf("batch", "waiting for a batch to fill: it has %d of %d", s.backlog.count, s.cfg.BatchSize)
	}
	return Reason{}
}
