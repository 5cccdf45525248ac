package consumer

import (
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A policy can make a delay queue send a retry back before it is due. Such a retry
// reaches no handler: it waits here if little time is left, and otherwise goes
// back to a delay queue.

// earlyHold is the longest that an early retry waits here.
const earlyHold = time.Second

// deferEarly takes charge of d if it is not due yet, and reports whether it has.
func (d *delivery) deferEarly() bool {
	ch := d.ch
	if ch.c.auto { // the broker no longer has it
		return false
	}
	left := header.Early(&d.raw, ch.queue.Name)
	if left == 0 {
		return false
	}
	hold := left
	if left > earlyHold {
		hold = d.holdBeforeReturn(left)
	}
	ch.early.Add(1)
	go func() { // the window bounds these
		waited := link.Sleep(ch.epoch.Context(), hold)
		ch.early.Add(-1)
		if waited && hold == left {
			ch.c.dispatch.Push(&d.task, ch.epoch, d)
		} else if waited {
			d.delayAgain(left - hold)
		}
	}()
	return true
}

// holdBeforeReturn logs the likely cause, and returns a pause that keeps d from going round and round.
func (d *delivery) holdBeforeReturn(left time.Duration) time.Duration {
	death, _ := header.LastDeath(&d.raw)
	hold, cause := dispatch.FirstRequeue, `a policy with "message-ttl", or clocks that differ`
	if death.Reason == "maxlen" { // its copy will push out another
		hold, cause = earlyHold, `a policy with "max-length" or "max-length-bytes", and "overflow: drop-head"`
	} else if header.Delay(&d.raw)-left < earlyHold {
		hold = earlyHold
	}
	d.ch.c.log.Warn(`a retry left its delay queue early, and goes back to wait; run "ackq check"`,
		"id", d.raw.MessageId, "early", left.Round(time.Millisecond), "from", death.Queue, "likely cause", cause)
	return hold
}

// delayAgain postpones d with no attempt spent. During a shutdown it goes back with the channel instead.
func (d *delivery) delayAgain(left time.Duration) {
	ch := d.ch
	ch.count(1, 0)
	defer ch.count(-1, 0)
	if ch.c.life.open.Err() != nil {
		return
	}
	v := envelope.Verdict{Outcome: envelope.Postponed, Delay: min(max(left, topology.MinDelay), topology.MaxDelay)}
	if op, ok := ch.sendCopy(&d.raw, v, 0); ok {
		d.record(op)
	}
}
