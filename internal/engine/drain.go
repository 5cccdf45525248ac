package engine

import (
	"context"

	"github.com/ackq/ackq/internal/chans"
)

type phase int

const (
	running  phase = iota
	draining       // handlers finish
	halted         // their contexts have ended
)

// A drain is the Scheduler's part of a shutdown. Scheduler.mu guards it.
type drain struct {
	phase    phase
	run      context.Context // that of Run; its end begins the drain
	unsealed int             // Epochs that may still push an only copy
	begun    chan struct{}   // closed when phase is no longer running
	done     chan struct{}   // closed when nothing runs and nothing more will
}

// stopped reports that nothing more will be started.
func (s *Scheduler) stopped() bool {
	return s.drain.phase == halted || s.drain.phase == draining && s.drain.unsealed+s.backlog.onlyCopy == 0
}

// checkRunContext begins the drain as soon as the context of Run has ended. If it waited for
// the Runner, a handler that fails because of the shutdown could spend its last attempt.
func (s *Scheduler) checkRunContext() {
	if d := &s.drain; d.phase == running && d.run != nil && d.run.Err() != nil {
		s.setPhase(draining)
	}
}

func (s *Scheduler) setPhase(p phase) {
	if s.drain.phase == running {
		close(s.drain.begun)
	}
	s.drain.phase = max(s.drain.phase, p)
	s.more.Broadcast() // some gates open for a drain
	s.checkDrained()
}

// checkDrained ends the waits once nothing more will start, and the drain once nothing runs.
func (s *Scheduler) checkDrained() {
	if !s.stopped() {
		return
	}
	if r := s.askGates(0, s.now()); r.timer != nil { // asking lets them release what they hold
		r.timer.Stop()
	}
	s.more.Broadcast()
	if s.active.n == 0 && !chans.IsClosed(s.drain.done) {
		close(s.drain.done)
	}
}

func (s *Scheduler) addUnsealed(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain.unsealed += n
	s.checkDrained()
}

// beginDrain starts nothing more, except only copies. The channel is closed once all has finished.
func (s *Scheduler) beginDrain() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setPhase(draining)
	return s.drain.done
}

// halt ends the handlers' contexts with cause. From now on only Ack is accepted, since
// the halt may have caused a failure. It returns how many Envelopes are being handled,
// and how many only copies will never be.
func (s *Scheduler) halt(cause error) (active, dropped int) {
	s.mu.Lock()
	first := s.drain.phase != halted
	s.cancel(cause)
	s.setPhase(halted)
	active, dropped = s.active.n, s.backlog.onlyCopy
	s.mu.Unlock()
	if first && dropped > 0 { // Push counts later ones
		s.Stats.Drop(dropped)
	}
	return active, dropped
}
