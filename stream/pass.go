package stream

import (
	"context"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/hook"
)

// A pass reads a partition from one position on, until the connection is lost
// or the position is moved. Its Envelopes go stale together. It outlives a
// channel, since a verdict is never sent on one.
type pass struct {
	p     *partition
	epoch *dispatch.Epoch
	room  chan struct{} // signalled when a blocked pass should look again
	end   endWatch      // the partition's goroutine's own

	mu      sync.Mutex
	track   track
	bytes   int   // of the messages that are unsettled
	rooted  bool  // the position that it began at is stored
	stored  int64 // how many messages are at or below the stored position
	asked   int64 // track.passed when a flush was last asked for
	blocked bool
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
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
	case !ps.rooted, ahead && ps.track.passed > ps.stored:
		return storeLimit
	case ahead:
		return aheadLimit
	case ps.track.open >= window, ps.bytes >= r.budget() && ps.track.open >= r.window(0):
		return windowLimit
	}
	return noLimit
}

func (ps *pass) holdUp(window int) holdUp {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return holdUp{limit: ps.limit(window), partition: ps.p.name, offset: ps.track.position() + 1}
}

func (ps *pass) tooFarAhead() bool { return ps.track.arrived()-ps.stored >= int64(ps.p.r.cfg.MaxAhead) }

func (ps *pass) askForFlush() {
	r := ps.p.r
	if n := ps.track.passed - ps.asked; n >= int64(r.cfg.FlushCount) || n > 0 && ps.tooFarAhead() {
		ps.asked = ps.track.passed
		signal(r.due)
	}
}

// push hands a delivery to the dispatcher.
func (ps *pass) push(d *delivery) {
	ps.mu.Lock()
	d.number = ps.track.add(d.offset)
	ps.bytes += d.size
	ps.mu.Unlock()
	if !d.passUnreadable() {
		ps.p.r.dispatch.Push(&d.task, ps.epoch, d)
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
		signal(ps.room)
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

func (ps *pass) isRooted() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.rooted
}

func (ps *pass) noteStored(passed int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.rooted, ps.stored = true, max(ps.stored, passed)
	ps.wake()
}

// A delivery is a message as it arrived, and carries out the verdict on it.
type delivery struct {
	task     dispatch.Task
	pass     *pass
	raw      amqp.Delivery
	offset   int64
	number   int64
	size     int
	frameMax int

	// Set by a dead letter. parked is closed when it is confirmed or given up.
	parked  chan struct{}
	parkErr error
}

// Open implements dispatch.Delivery.
func (d *delivery) Open(e *envelope.Envelope) {
	p := d.pass.p
	header.Open(e, &d.raw, p.r.owner)
	e.Queue, e.Stream, e.Partition, e.Offset = p.r.cfg.Stream, p.name, p.number, d.offset
}

// Settle implements dispatch.Delivery. Every other verdict waits in place.
func (d *delivery) Settle(v envelope.Verdict, attempt int) {
	if v.Outcome == envelope.Acked {
		d.pass.settle(d)
		return
	}
	p := d.pass.p
	d.parked = make(chan struct{})
	p.r.copies.add(1)
	go func() { // the window bounds these
		defer p.r.copies.add(-1)
		defer p.r.copyWaits.begin()()
		if d.parkErr = p.r.copier.Park(d.pass.epoch.Context(), &d.raw, p.name, d.offset, v, attempt, d.frameMax); d.parkErr == nil {
			d.pass.settle(d)
		}
		if attempt > 0 { // or the dispatcher never had it
			d.task.Parked()
		}
		close(d.parked)
	}()
}

// Origin serves hook.OriginOf.
func (d *delivery) Origin() hook.Origin {
	ps, r := d.pass, d.pass.p.r
	o := hook.Origin{Name: r.owner, Row: r.store.row(ps.p.name), Group: r.cfg.Group}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if o.Advances = d.number == ps.track.passed; o.Advances {
		o.Position = ps.track.nextPosition()
	}
	return o
}

// Commit implements dispatch.Delivery.
func (d *delivery) Commit(ctx context.Context) error {
	if d.parked != nil {
		select {
		case <-d.parked:
		case <-ctx.Done():
			return ctx.Err()
		}
		if d.parkErr != nil {
			return envelope.ErrStale
		}
	}
	ps := d.pass
	var err error
	if ps.p.current() == ps {
		committed := ps.p.r.commitWaits.begin()
		err = ps.p.r.commit(ctx)
		committed()
	}
	ps.mu.Lock()
	stored := d.number < ps.stored
	ps.mu.Unlock()
	switch {
	case stored:
		return nil
	case ps.p.current() != ps:
		return envelope.ErrStale
	}
	return err
}
