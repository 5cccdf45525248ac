package stream

import (
	"sync"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
)

// A pass reads a partition from one position on, until the connection is lost
// or the position is moved. Its Envelopes go stale together. It outlives a
// channel, since a verdict is never sent on one.
type pass struct {
	p         *partition
	epoch     *engine.Epoch
	roomFreed chan struct{} // signalled when a blocked pass should look again
	end       tailCheck     // the partition's goroutine's own

	mu               sync.Mutex
	tracker          tracker
	bytes            int   // of the messages that are unsettled
	startStored      bool  // the position that it began at is stored
	stored           int64 // how many messages are at or below the stored position
	flushRequestedAt int64 // track.passed when a flush was last asked for
	blocked          bool
}

// rules makes every verdict but an ack or a dead letter wait in place, since a stream cannot take a message back.
func rules() engine.Rules {
	inPlace := []envelope.Outcome{envelope.Retried, envelope.Postponed, envelope.Requeued}
	return engine.Rules{InPlace: inPlace, InPlaceWithKey: inPlace}
}

// hasRoom reports whether another message may be taken from the subscription.
func (ps *pass) hasRoom(window int) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.blocked = ps.limitReached(window) != noLimit
	ps.requestFlushIfDue()
	return !ps.blocked
}

func (ps *pass) limitReached(window int) limit {
	r := ps.p.r
	switch ahead := ps.tooFarAhead(); {
	case !ps.startStored, ahead && ps.tracker.completed > ps.stored:
		return storeLimit
	case ahead:
		return aheadLimit
	case ps.tracker.unsettled >= window, ps.bytes >= r.budget() && ps.tracker.unsettled >= r.window(0):
		return windowLimit
	}
	return noLimit
}

func (ps *pass) tooFarAhead() bool {
	return ps.tracker.arrived()-ps.stored >= int64(ps.p.r.cfg.MaxAhead)
}

func (ps *pass) requestFlushIfDue() {
	r := ps.p.r
	if n := ps.tracker.completed - ps.flushRequestedAt; n >= int64(r.cfg.FlushCount) || n > 0 && ps.tooFarAhead() {
		ps.flushRequestedAt = ps.tracker.completed
		engine.Signal(r.positions.flushDue)
	}
}

// push hands a delivery to the Scheduler.
func (ps *pass) push(d *delivery) {
	ps.mu.Lock()
	d.index = ps.tracker.add(d.offset)
	ps.bytes += d.size
	ps.mu.Unlock()
	if !d.settleIfUnreadable() {
		ps.epoch.Push(&d.task, d)
	}
}

func (ps *pass) settle(d *delivery) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tracker.settle(d.index)
	ps.bytes -= d.size
	ps.requestFlushIfDue()
	ps.wake()
}

func (ps *pass) wake() {
	if ps.blocked {
		ps.blocked = false
		engine.Signal(ps.roomFreed)
	}
}

// progress returns the position, and how many messages are at or below it.
func (ps *pass) progress() (position, passed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.tracker.position(), ps.tracker.completed
}

// lastOffset returns the offset after which a subscription resumes.
func (ps *pass) lastOffset() int64 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.tracker.last
}

// skipTo lets the position go on to last with no message.
func (ps *pass) skipTo(last int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tracker.last = last
}

func (ps *pass) isStartStored() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.startStored
}

func (ps *pass) setStored(passed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.startStored, ps.stored = true, max(ps.stored, passed)
	ps.wake()
}
