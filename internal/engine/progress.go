package engine

// Progress implements hook.Target.
func (a *attempt) Progress() {
	t, s := a.task, a.task.epoch.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.current == a && t.state.handedOut() { // a goroutine that outlives its handler says nothing of the others
		s.meter.progressAt = s.now()
	}
}

// Draining implements hook.Target.
func (a *attempt) Draining() <-chan struct{} { return a.task.epoch.s.drain.begun }
