package dispatch

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

// A circuit is the state of the Breaker. Dispatcher.mu guards it.
type circuit struct {
	recent   []bool // which of the latest runs failed: a ring
	next     int
	failures int

	open      bool
	opened    time.Duration
	cause     error
	probe     *Task // the one that is out
	nextProbe time.Duration
}

// judge tells the circuit of the verdict that t was given. It returns the one to
// carry out: while the circuit is open, a failure is not the message's fault.
func (d *Dispatcher) judge(t *Task, asked, v envelope.Verdict, failed bool) envelope.Verdict {
	c, cfg := &d.circuit, &d.cfg.Breaker
	if cfg.Sample == 0 || !failed && v.Outcome != envelope.Acked {
		return v
	}
	switch {
	case !c.open:
		if c.recent == nil {
			c.recent = make([]bool, cfg.Sample)
		}
		if c.recent[c.next] {
			c.failures--
		}
		if c.recent[c.next], c.next = failed, (c.next+1)%cfg.Sample; failed {
			c.failures++
		}
		if c.open = float64(c.failures)/float64(cfg.Sample) >= cfg.FailureRatio; c.open {
			c.opened, c.nextProbe = d.now(), d.now()+cfg.ProbeInterval
			go d.cfg.Log.Warn("nearly everything is failing, so the circuit breaker has paused the consumer", "error", v.Cause)
		}
	case c.probe == t && failed:
		c.probe, c.nextProbe = nil, d.now()+cfg.ProbeInterval
		d.more.Signal()
	case c.probe == t:
		*c = circuit{}
		d.more.Broadcast()
		go d.cfg.Log.Info("a probe succeeded, so the circuit breaker has resumed the consumer") // not under the lock
	}
	if !c.open || !failed {
		return v
	}
	// A message that holds its key may be the only one there is to probe with.
	if c.cause = v.Cause; d.now()-c.opened > cfg.Patience {
		return v
	}
	return envelope.Verdict{Outcome: envelope.Postponed, Cause: v.Cause, Delay: max(cfg.ProbeInterval, asked.Delay)}
}

// Tripped returns why the circuit is open, or nil.
func (d *Dispatcher) Tripped() error {
	d.mu.Lock()
	open, cause := d.circuit.open, d.circuit.cause
	d.mu.Unlock()
	switch {
	case !open:
		return nil
	case cause == nil:
		return retry.ErrBreakerOpen
	}
	return fmt.Errorf("%w: %w", retry.ErrBreakerOpen, cause)
}
