package stream

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
)

// A pass reads a partition from one position on, until the connection is lost
// or the position is moved. Its Envelopes go stale together. It can last longer
// than a channel, since no verdict is sent on a channel.
type pass struct {
	p         *partition
	epoch     *engine.Epoch
	ctx       context.Context // that of epoch
	roomFreed chan struct{}   // signalled when a blocked pass may have room again
	copies    engine.Counter  // its dead letters that are not confirmed yet
	started   atomic.Int64    // the highest offset that has been handed out; written with the Scheduler locked

	mu               sync.Mutex
	tracker          tracker
	bytes            int   // of the messages that are unsettled
	stored           int64 // how many messages are at or below the stored position; -1 until the start of the pass is stored
	storedAt         int64 // that position
	flushRequestedAt int64 // tracker.completed at the latest request
	blocked          bool
}

// inPlace lists the outcomes that wait in place, since a stream cannot take a message back.
var inPlace = []envelope.Outcome{envelope.Retried, envelope.Postponed, envelope.Requeued}

// hasRoom reports whether another message may be taken from the subscription.
func (ps *pass) hasRoom(window int) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.blocked = ps.limitReached(window) != noLimit
	ps.requestFlushIfDue()
	return !ps.blocked
}

func (ps *pass) limitReached(window int) limit {
	switch ahead := ps.tooFarAhead(); {
	case ps.stored < 0, ahead && ps.tracker.completed > ps.stored:
		return storeLimit
	case ahead:
		return aheadLimit
	case ps.tracker.unsettled >= window, ps.bytes >= ps.p.r.window.bytes && ps.tracker.unsettled >= ps.p.r.window.Min:
		return windowLimit
	}
	return noLimit
}

func (ps *pass) tooFarAhead() bool {
	return ps.tracker.arrived()-max(ps.stored, 0) >= int64(ps.p.r.cfg.MaxAhead)
}

func (ps *pass) requestFlushIfDue() {
	if n := ps.tracker.completed - ps.flushRequestedAt; n >= int64(ps.p.r.cfg.FlushCount) || n > 0 && ps.tooFarAhead() {
		ps.flushRequestedAt = ps.tracker.completed
		engine.Signal(ps.p.r.positions.flushDue)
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
func (ps *pass) progress() (position, completed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.tracker.position(), ps.tracker.completed
}

// nextPosition returns the position that settling the lowest unsettled message would give.
func (ps *pass) nextPosition() int64 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.tracker.entries) == 0 {
		return ps.tracker.last
	}
	return ps.tracker.nextPosition()
}

// lastOffset returns the offset after which a subscription resumes.
func (ps *pass) lastOffset() int64 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.tracker.last
}

// skipTo lets the position advance to last with no message.
func (ps *pass) skipTo(last int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tracker.last = last
}

func (ps *pass) storedCount() int64 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.stored
}

func (ps *pass) setStored(position, completed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if completed >= ps.stored {
		ps.stored, ps.storedAt = completed, position
	}
	ps.wake()
}
