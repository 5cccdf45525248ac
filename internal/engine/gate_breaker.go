package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/topology"
)

// A breakerGate is the circuit breaker. Once it has tripped, it lets one
// message start at a time, as a probe, until one is acked.
type breakerGate struct {
	s   *Scheduler
	cfg policy.Breaker

	recent   []bool // a ring of the latest runs; true for a failure
	next     int    // in recent
	failures int

	tripped     bool
	trippedAt   time.Duration
	cause       error
	probe       *Task // the one that is handed out
	nextProbeAt time.Duration
}

func newBreakerGate(s *Scheduler) *breakerGate {
	b := s.cfg.Breaker
	cfg := policy.Breaker{
		Sample: cmp.Or(b.Sample, 10*s.cfg.BatchSize), FailureRatio: cmp.Or(b.FailureRatio, 0.9),
		ProbeInterval: max(cmp.Or(b.ProbeInterval, 5*time.Second), topology.MinDelay), Patience: cmp.Or(b.Patience, time.Hour),
	}
	return &breakerGate{s: s, cfg: cfg, recent: make([]bool, cfg.Sample)}
}

func (g *breakerGate) Admit(r *Request) {
	if p := g.probe; p != nil && p.pulled && p.epoch.ended { // its verdict may never come
		g.probe = nil
	}
	if g.probe != nil {
		r.Limit(0)
	} else if g.tripped {
		r.Limit(1)
		r.CloseUntil(g.nextProbeAt)
	}
}

func (g *breakerGate) Moved(t *Task, _, to State) {
	if g.tripped && to == Running {
		g.probe = t
	} else if g.probe == t && !to.handedOut() { // it ended with neither an ack nor a failure
		g.probe = nil
		g.s.more.Signal()
	}
}

// Review implements Reviewer. While the breaker is tripped, a failure is not the
// message's fault, so the message is postponed and spends no attempt.
func (g *breakerGate) Review(t *Task, asked envelope.Verdict, a Action) envelope.Verdict {
	if !a.Failed && a.Outcome != envelope.Acked {
		return a.Verdict
	}
	switch {
	case !g.tripped:
		g.count(a)
	case g.probe == t && a.Failed:
		g.probe, g.nextProbeAt = nil, g.s.now()+g.cfg.ProbeInterval
		g.s.more.Signal()
	case g.probe == t:
		clear(g.recent)
		*g = breakerGate{s: g.s, cfg: g.cfg, recent: g.recent}
		g.s.more.Broadcast()
		go g.s.cfg.Log.Info("a probe succeeded, so the circuit breaker has resumed the consumer") // not under the lock
	}
	if !g.tripped || !a.Failed {
		return a.Verdict
	}
	// In the end attempts count again. A bad message that holds its key may be the only one to probe with.
	if g.cause = a.Cause; g.s.now()-g.trippedAt > g.cfg.Patience {
		return a.Verdict
	}
	return envelope.Verdict{Outcome: envelope.Postponed, Cause: a.Cause, Delay: max(g.cfg.ProbeInterval, asked.Delay)}
}

// count adds a run to the latest ones, and trips the breaker if too many of them failed.
func (g *breakerGate) count(a Action) {
	if g.recent[g.next] {
		g.failures--
	}
	if g.recent[g.next], g.next = a.Failed, (g.next+1)%g.cfg.Sample; a.Failed {
		g.failures++
	}
	if g.tripped = float64(g.failures)/float64(g.cfg.Sample) >= g.cfg.FailureRatio; g.tripped {
		g.trippedAt, g.nextProbeAt = g.s.now(), g.s.now()+g.cfg.ProbeInterval
		go g.s.cfg.Log.Warn("nearly everything is failing, so the circuit breaker has paused the consumer", "error", a.Cause)
	}
}

func (g *breakerGate) Reason(*Request) Reason {
	if !g.tripped {
		return Reason{}
	}
	reason := Reason{Word: "breaker", Text: "the circuit breaker is open, so only one message at a time runs, as a probe", Err: policy.ErrBreakerOpen}
	if g.cause != nil {
		reason.Err = &breakerError{g.cause}
	}
	return reason
}

// A breakerError formats its cause only when asked, so that the user's code does not run under the lock.
type breakerError struct{ cause error }

func (e *breakerError) Error() string   { return fmt.Sprintf("%v: %v", policy.ErrBreakerOpen, e.cause) }
func (e *breakerError) Unwrap() []error { return []error{policy.ErrBreakerOpen, e.cause} }
