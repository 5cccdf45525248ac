package engine

import (
	"sync"
	"sync/atomic"
)

// A pauseGate is closed while the program or an operator has paused the Runner, except during a drain.
type pauseGate struct {
	mu    sync.Mutex // held to replace state
	state atomic.Pointer[pauseState]
}

type pauseState struct {
	byProgram  bool
	byOperator string        // the text for Status; empty if no operator has paused it
	changed    chan struct{} // closed when another state replaces this one
}

func (s *pauseState) paused() bool { return s.byProgram || s.byOperator != "" }

// PauseReason is what Status shows during the program's own pause.
func PauseReason() Reason { return Reason{Word: "pause", Text: "paused until Resume is called"} }

func (g *pauseGate) init() { g.state.Store(&pauseState{changed: make(chan struct{})}) }

func (g *pauseGate) update(change func(*pauseState)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	next := *g.state.Load()
	next.changed = make(chan struct{})
	change(&next)
	close(g.state.Swap(&next).changed)
}

func (g *pauseGate) Admit(r *Request) {
	if g.state.Load().paused() && !r.Draining() {
		r.Limit(0)
	}
}

func (g *pauseGate) Reason(r *Request) Reason {
	reason := PauseReason()
	switch state := g.state.Load(); {
	case !state.paused() || r.Draining():
		return Reason{}
	case !state.byProgram:
		reason.Text = state.byOperator
	case state.byOperator != "":
		reason.Text = state.byOperator + "; it is also " + reason.Text
	}
	return reason
}

// SetPaused begins or ends the program's own pause. It does not wait for running handlers.
func (r *Runner) SetPaused(paused bool) {
	r.pause.update(func(s *pauseState) { s.byProgram = paused })
	r.Scheduler.Wake()
}

// SetOperatorPause begins an operator's pause, with text as its reason, or ends it if text is empty.
// It is independent of SetPaused.
func (r *Runner) SetOperatorPause(text string) {
	r.pause.update(func(s *pauseState) { s.byOperator = text })
	r.Scheduler.Wake()
}

// Paused reports whether the Runner is paused, by anyone. changed is closed when that may have changed.
func (r *Runner) Paused() (paused bool, changed <-chan struct{}) {
	state := r.pause.state.Load()
	return state.paused(), state.changed
}
