package consumer

import (
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A policy can make a delay queue send a retry or a scheduled message before it is due. No handler
// gets such a message. It waits here if little time is left, and otherwise goes back to a delay queue.

// maxEarlyWait is the longest that an early retry waits here.
const maxEarlyWait = time.Second

// delayIfEarly reports whether d is not due yet. If so, it later pushes d as from, or postpones it.
func (d *delivery) delayIfEarly(from engine.Delivery) bool {
	m := d.m
	left := header.RemainingDelay(&d.raw, m.queue.Name)
	if left == 0 {
		return false
	}
	wait := left
	if left > maxEarlyWait {
		wait = d.warnEarly(left)
	}
	m.early.Add(1)
	go func() { // the window bounds these
		waited := link.Sleep(m.epoch.Context(), wait)
		if m.early.Add(-1); waited && wait == left {
			m.epoch.Push(&d.task, from)
		} else if waited {
			d.postpone(left - wait)
		}
	}()
	return true
}

// warnEarly logs the likely cause. It returns how long d waits before it goes back, so that it does not loop fast.
func (d *delivery) warnEarly(left time.Duration) time.Duration {
	from, pushedOut := header.LeftEarly(&d.raw)
	wait, cause := engine.FirstRequeueDelay, `a policy with "message-ttl", a deleted delay queue, or clocks that differ`
	if pushedOut { // its copy will push out another
		wait, cause = maxEarlyWait, `a policy with "max-length" or "max-length-bytes", and "overflow: drop-head"`
	} else if header.Delay(&d.raw)-left < maxEarlyWait {
		wait = maxEarlyWait
	}
	d.m.c.log.Warn(`a retry left its delay queue early, and goes back to wait; run "ackq check"`,
		"id", d.raw.MessageId, "early", left.Round(time.Millisecond), "from", from, "likely cause", cause)
	return wait
}

// postpone sends d to a delay queue with no attempt spent. During a shutdown or a handover it goes back with the channel instead.
func (d *delivery) postpone(left time.Duration) {
	d.m.source.addCopies(1)
	defer d.m.source.addCopies(-1)
	if d.m.source.ending.Err() == nil {
		d.copyThenAck(envelope.Verdict{Outcome: envelope.Postponed, Delay: min(max(left, topology.MinDelay), topology.MaxDelay)}, 0)
	}
}
