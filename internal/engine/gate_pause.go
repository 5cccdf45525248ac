package engine

import "sync/atomic"

// A pauseGate is closed between Pause and Resume, except during a drain.
type pauseGate struct{ state atomic.Pointer[pauseState] }

type pauseState struct {
	paused  bool
	changed chan struct{} // closed when another state replaces this one
}

// PauseReason is what Status shows during a pause.
func PauseReason() Reason { return Reason{Word: "pause", Text: "paused until Resume is called"} }

func (g *pauseGate) set(paused bool) {
	if old := g.state.Swap(&pauseState{paused, make(chan struct{})}); old != nil {
		close(old.changed)
	}
}

func (g *pauseGate) closed(r *Request) bool { return g.state.Load().paused && !r.Draining() }

func (g *pauseGate) Admit(r *Request) {
	if g.closed(r) {
		r.Limit(0)
	}
}

func (g *pauseGate) Reason(r *Request) Reason {
	if g.closed(r) {
		return PauseReason()
	}
	return Reason{}
}

// SetPaused closes or opens the pause gate. It does not wait for running handlers.
func (r *Runner) SetPaused(paused bool) {
	r.pause.set(paused)
	r.Scheduler.Wake()
}

// Paused reports whether the Runner is paused. changed is closed when that may have changed.
func (r *Runner) Paused() (paused bool, changed <-chan struct{}) {
	state := r.pause.state.Load()
	return state.paused, state.changed
}
