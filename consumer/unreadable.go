package consumer

import (
	"fmt"
	"sync"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// In Auto mode no window bounds the copies of unreadable messages. These do.
	maxPartialBytes = 32 << 20
	partialOverhead = 16 << 10
)

// unreadables accounts for a channel's messages whose headers cannot all be read.
// No handler gets them. channel.mu guards it.
type unreadables struct {
	held   int   // how many stay unacked
	latest error // about the latest of those

	copyBytes int // of the copies on their way, in Auto mode
	copies    sync.WaitGroup
}

// setAside deals with a delivery that lacks some headers. Only the broker has them
// all, so it must do the dead-lettering itself.
func (d *delivery) setAside(cause error) {
	switch ch := d.ch; {
	case ch.c.auto:
		d.copyPartly(cause)
	case ch.parksInOwnQueue():
		d.rejectOnceReady(cause)
	case ch.keepsDeadLetters():
		d.reject(cause)
	default:
		d.hold(cause, "the queue is not known to dead-letter safely; stop its consumers and move the message away")
	}
}

// parksInOwnQueue reports whether the queue is known to dead-letter to Q.dlq.
func (ch *channel) parksInOwnQueue() bool {
	q := &ch.queue
	return q.Verified && q.Parks && q.Args[topology.ArgDeadExchange] == topology.DeadExchange(q.Name)
}

// keepsDeadLetters reports whether the queue is known to keep a dead letter until another has taken it.
func (ch *channel) keepsDeadLetters() bool {
	return ch.queue.Verified && ch.queue.KeepsDeadLetters()
}

func (d *delivery) describe(cause error) error {
	return fmt.Errorf("message %q of queue %q has %w", d.raw.MessageId, d.ch.queue.Name, cause)
}

func (d *delivery) reject(cause error) {
	c := d.ch.c
	c.log.Error("a message cannot be read, and is left to the broker to dead-letter", "id", d.raw.MessageId, "error", cause)
	c.dispatch.Record(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: d.describe(cause)})
	d.record(ledger.Discard)
}

// hold leaves d unacked, and returns what takes it out of the count.
func (d *delivery) hold(cause error, why string) (release func()) {
	ch, err := d.ch, fmt.Errorf("%w; it stays unacked, since %s", d.describe(cause), why)
	ch.c.log.Error("a message cannot be read, and stays unacked", "id", d.raw.MessageId, "error", cause, "reason", why)
	ch.c.dispatch.Note(err)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.unreadable.held++
	ch.unreadable.latest = err
	return func() {
		ch.mu.Lock()
		defer ch.mu.Unlock()
		ch.unreadable.held--
	}
}

// reportUnreadable adds the messages that are held to the Status of a subscribed Consumer.
func (ch *channel) reportUnreadable(s *health.Status) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	u := &ch.unreadable
	if u.held == 0 || s.Err != nil {
		return
	}
	if s.Err = u.latest; u.held == ch.ledger.Len() && ch.full() {
		s.State, s.WaitingFor = health.Stalled, "unreadable"
		s.Reason = fmt.Sprintf("the window is full of messages whose headers cannot be read: %d in all", u.held)
	}
}

// copyPartly dead-letters what could be read. In Auto mode the broker has already
// removed the original.
func (d *delivery) copyPartly(cause error) {
	ch, c, u := d.ch, d.ch.c, &d.ch.unreadable
	c.dispatch.Note(d.describe(cause))
	drop := func(why any) {
		c.log.Error("a message cannot be read, and was dropped", "id", d.raw.MessageId, "error", cause, "reason", why)
		c.dispatch.Drop(1)
	}
	size := sizeOf(&d.raw) + partialOverhead
	ch.mu.Lock()
	room := u.copyBytes < maxPartialBytes
	if room {
		u.copyBytes += size
	}
	ch.mu.Unlock()
	if !room {
		drop("too many like it wait to be dead-lettered")
		return
	}
	u.copies.Go(func() {
		v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: field.Partial(cause)}
		if err := c.copier.Send(ch.epoch.Context(), &d.raw, v, 0, ch.session.FrameMax()); err != nil {
			drop(err)
		}
		ch.mu.Lock()
		defer ch.mu.Unlock()
		u.copyBytes -= size
	})
}

// awaitPartialCopies lets a shutdown finish what copyPartly began.
func (ch *channel) awaitPartialCopies() {
	if ch.c.life.open.Err() != nil {
		ch.unreadable.copies.Wait()
	}
}
