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
	p     *partition
	epoch *engine.Epoch
	room  chan struct{} // signalled when a blocked pass should look again
	end   endWatch      // the partition's goroutine's own

	mu          sync.Mutex
	track       track
	bytes       int   // of the messages that are unsettled
	startStored bool  // the position that it began at is stored
	stored      int64 // how many messages are at or below the stored position
	asked       int64 // track.passed when a flush was last asked for
	blocked     bool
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
	ps.blocked = ps.limit(window) != noLimit
	ps.askForFlush()
	return !ps.blocked
}

func (ps *pass) limit(window int) limit {
	r := ps.p.r
	switch ahead := ps.tooFarAhead(); {
	case !ps.startStored, ahead && ps.track.passed > ps.stored:
		return storeLimit
	case ahead:
		return aheadLimit
	case ps.track.open >= window, ps.bytes >= r.budget() && ps.track.open >= r.window(0):
		return windowLimit
	}
	return noLimit
}

func (ps *pass) tooFarAhead() bool { return ps.track.arrived()-ps.stored >= int64(ps.p.r.cfg.MaxAhead) }

func (ps *pass) askForFlush() {
	r := ps.p.r
	if n := ps.track.passed - ps.asked; n >= int64(r.cfg.FlushCount) || n > 0 && ps.tooFarAhead() {
		ps.asked = ps.track.passed
		engine.Signal(r.positions.due)
	}
}

// push hands a delivery to the Scheduler.
func (ps *pass) push(d *delivery) {
	ps.mu.Lock()
	d.number = ps.track.add(d.offset)
	ps.bytes += d.size
	ps.mu.Unlock()
	if !d.passUnreadable() {
		ps.epoch.Push(&d.task, d)
	}
}

func (ps *pass) settle(d *delivery) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.track.settle(d.number)
	ps.bytes -= d.size
	ps.askForFlush()
	ps.wake()
}

func (ps *pass) wake() {
	if ps.blocked {
		ps.blocked = false
		engine.Signal(ps.room)
	}
}

// progress returns the position, and how many messages are at or below it.
func (ps *pass) progress() (position, passed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.track.position(), ps.track.passed
}

// latest returns the offset after which a subscription resumes.
func (ps *pass) latest() int64 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.track.last
}

// passOver lets the position go on to last with no message.
func (ps *pass) passOver(last int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.track.last = last
}

func (ps *pass) isStartStored() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.startStored
}

func (ps *pass) noteStored(passed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.startStored, ps.stored = true, max(ps.stored, passed)
	ps.wake()
}
