package consumer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A message is unreadable if some of its headers could not be decoded. No handler gets it.

// In Auto mode no window limits the copies of unreadable messages, so these do.
const maxPartialBytes, partialOverhead = 32 << 20, 16 << 10

// unreadables are a channel's unreadable messages that stay unacked, in Manual mode.
type unreadables struct {
	held      atomic.Int32
	latest    atomic.Pointer[error] // about the latest of those
	deadQueue deadQueue
}

// rejectUnreadable leaves the dead-lettering of d to the broker, since only that has all its headers.
func (d *delivery) rejectUnreadable(cause error) {
	switch q := &d.m.queue; {
	case q.Verified && q.HasDeadLetterQueue && q.Args[topology.ArgDeadExchange] == topology.DeadExchange(q.Base()): // it goes to Q.dlq
		d.rejectOnceReady(cause)
	case d.m.keepsDeadLetters():
		d.reject(cause)
	default:
		d.keepUnacked(cause, "the queue is not known to dead-letter safely; stop its consumers and move the message away")
	}
}

// keepsDeadLetters reports whether the queue is known to keep a dead letter until another has taken it.
func (ch *channel) keepsDeadLetters() bool { return ch.queue.Verified && ch.queue.KeepsDeadLetters() }

func (ch *channel) unreadableError(raw *amqp.Delivery, cause error) error {
	return fmt.Errorf("message %q of queue %q has %w", raw.MessageId, ch.queue.Name, cause)
}

func (d *delivery) reject(cause error) {
	m := d.m
	m.c.log.Error("a message cannot be read, and is left to the broker to dead-letter", "id", d.raw.MessageId, "error", cause)
	m.c.stats.Record(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: m.unreadableError(&d.raw, cause)})
	m.acks.record(d, ledger.Discard)
}

// keepUnacked logs and counts d as a message that cannot be rejected now.
func (d *delivery) keepUnacked(cause error, why string) {
	m, err := d.m, fmt.Errorf("%w; it stays unacked, since %s", d.m.unreadableError(&d.raw, cause), why)
	m.c.log.Error("a message cannot be read, and stays unacked", "id", d.raw.MessageId, "error", cause, "reason", why)
	m.c.stats.Note(err)
	m.unreadable.latest.Store(&err)
	m.unreadable.held.Add(1)
}

// How long it may take to declare and check Q.dlq. Later deliveries wait for the first try.
const deadQueueFirstTry, deadQueueLaterTry = 2 * time.Second, 30 * time.Second

// deadQueue delays a channel's rejects while Q.dlq cannot take them: a classic
// queue drops a dead letter with nowhere to go.
type deadQueue struct {
	mu      sync.Mutex
	err     error // why it cannot; awaitDeadQueue runs while this is set
	waiting []heldMessage

	running topology.RunningCheck
}

type heldMessage struct {
	delivery *delivery
	cause    error
}

// rejectOnceReady rejects d as soon as Q.dlq can take it. The first try is made on the
// caller's goroutine, so that a flood of these messages takes one AMQP channel at a time.
func (d *delivery) rejectOnceReady(cause error) {
	m, q := d.m, &d.m.unreadable.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		err := m.prepareDeadQueue(deadQueueFirstTry)
		if m.epoch.Context().Err() != nil { // it goes back with the channel
			return
		}
		if err == nil || m.keepsDeadLetters() {
			d.reject(cause)
			return
		}
		q.err = err
		go m.awaitDeadQueue()
	}
	d.keepUnacked(cause, q.err.Error())
	q.waiting = append(q.waiting, heldMessage{d, cause})
}

// awaitDeadQueue rejects the messages that wait, once Q.dlq can take them.
func (m *manualReader) awaitDeadQueue() {
	ready := false
	for pauses := link.NewBackOff(); !ready && link.SleepBackOff(m.epoch.Context(), pauses); {
		ready = m.prepareDeadQueue(deadQueueLaterTry) == nil
	}
	q := &m.unreadable.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, held := range q.waiting {
		if ready {
			held.delivery.reject(held.cause)
		}
		m.unreadable.held.Add(-1)
	}
	q.err, q.waiting = nil, nil
}

// prepareDeadQueue declares Q.dlq. Unless the queue would keep a dead letter until
// then, it also checks that Q.dlq runs.
func (m *manualReader) prepareDeadQueue(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(m.epoch.Context(), timeout)
	defer cancel()
	_, err := link.Do(ctx, m.c.conn.Consume, func(s *link.Session) (struct{}, error) {
		return struct{}{}, m.c.declarer.DeadLetterQueue(s, m.queue.Base())
	})
	if err != nil {
		return fmt.Errorf("its dead-letter queue cannot be declared yet: %w", err)
	}
	if m.keepsDeadLetters() {
		return nil
	}
	if err := m.unreadable.deadQueue.running.Check(ctx, m.c.conn, topology.DeadQueue(m.queue.Base())); err != nil {
		return fmt.Errorf("its dead-letter queue cannot take it yet: %w", err)
	}
	return nil
}

// report adds the held messages to r, unless that has another error. unacked counts all the channel's messages.
func (u *unreadables) report(r *engine.Report, unacked int) {
	held := int(u.held.Load())
	if held == 0 || r.Err != nil {
		return
	}
	if r.Err = *u.latest.Load(); held == unacked && r.WindowFull {
		r.State, r.Reason = health.Stalled, engine.Reasonf("unreadable", "the window is full of messages whose headers cannot be read: %d in all", held)
	}
}

// deadLetterPartly dead-letters what could be read. In Auto mode the broker has already removed the original.
func (a *autoReader) deadLetterPartly(raw *amqp.Delivery, cause error) {
	c, size := a.c, int64(field.DeliverySize(raw)+partialOverhead)
	c.stats.Note(a.unreadableError(raw, cause))
	drop := func(why string) {
		c.log.Error("a message cannot be read, and was dropped", "id", raw.MessageId, "error", cause, "reason", why)
		c.stats.Drop(1)
	}
	if a.copyBytes.Load() >= maxPartialBytes {
		drop("too many like it wait to be dead-lettered")
		return
	}
	a.copyBytes.Add(size)
	c.runner.Copies.Add(1)
	go func() {
		defer c.runner.Copies.Add(-1)
		defer a.copyBytes.Add(-size)
		v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: field.Partial(cause)}
		if err := c.copier.Send(a.epoch.Context(), raw, v, 0, a.session.FrameMax()); err != nil {
			drop(err.Error())
		}
	}()
}
