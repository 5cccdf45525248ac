package stream

import (
	"context"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/transport"
)

// A pass reads a partition from one position on, until the connection is lost
// or the position is moved. Its Envelopes go stale together. It can last longer
// than a channel, since no verdict is sent on a channel.
type pass struct {
	p         *partition
	epoch     *engine.Epoch
	ctx       context.Context // that of epoch
	roomFreed chan struct{}   // signalled when a blocked pass may have room again

	// Of the Session, which lasts as long as the pass. They are set before its first message.
	frameMax int
	decoder  transport.Decoder // nil with no Transport

	_ engine.CacheLinePad

	copies  engine.Counter // its dead letters that are not confirmed yet
	started atomic.Int64   // the highest offset that has been handed out; written with the Scheduler locked

	mu               sync.Mutex
	tracker          tracker
	bytes            int   // of the messages that are unsettled
	stored           int64 // how many messages are at or below the stored position; -1 until the start of the pass is stored
	storedAt         int64 // that position
	flushRequestedAt int64 // tracker.completed at the latest request
	blocked          bool
	end              int64 // the offset after the stream's last message, or unknown
}

// inPlace lists the outcomes that wait in place, since a stream cannot take a message back.
var inPlace = []envelope.Outcome{envelope.Retried, envelope.Postponed, envelope.Requeued}

// A room is how much more a pass may take. The last message may exceed bytes.
type room struct{ messages, bytes int }

// roomLeft returns zero if the pass is at a limit. It then signals roomFreed when that may have changed.
func (ps *pass) roomLeft(window int) room {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.blocked = ps.limitReached(window) != noLimit
	if ps.requestFlushIfDue(); ps.blocked {
		return room{}
	}
	ahead := int(ps.tracker.arrived() - ps.stored)
	return room{min(window-ps.tracker.unsettled, ps.p.r.cfg.MaxAhead-ahead), max(ps.p.r.window.bytes-ps.bytes, 1)}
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
		chans.Signal(ps.p.r.positions.flushDue)
	}
}

// decode converts a message from a Transport.
func (ps *pass) decode(d *amqp.Delivery, stored []byte) {
	ps.decoder(d, ps.p.name, stored)
	header.RestoreKey(d)
}

// track records that messages have arrived.
func (ps *pass) track(deliveries ...*delivery) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, d := range deliveries {
		d.index = ps.tracker.add(d.offset)
		ps.bytes += int(d.size)
	}
}

// push hands a delivery to the Scheduler.
func (ps *pass) push(d *delivery) {
	if ps.track(d); !d.settleIfUnreadable() {
		ps.epoch.Push(&d.task, d)
	}
}

func (ps *pass) settle(d *delivery) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tracker.settle(d.index)
	ps.bytes -= int(d.size)
	ps.requestFlushIfDue()
	ps.wake()
}

func (ps *pass) wake() {
	if ps.blocked {
		ps.blocked = false
		chans.Signal(ps.roomFreed)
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
