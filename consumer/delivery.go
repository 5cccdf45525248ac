package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
)

var errGivenUp = fmt.Errorf("%w: its retry or dead-letter copy was given up", envelope.ErrStale)

// givenUp is the round of a delivery whose verdict will never be carried out.
const givenUp = -1

// A delivery is a message as it arrived, and carries out the verdict on it.
type delivery struct {
	task dispatch.Task
	ch   *channel
	raw  amqp.Delivery

	// round is the first proof that covers its verdict, or 0 while that is not
	// in the ledger. Guarded by channel.mu.
	round int
}

// Open implements dispatch.Delivery.
func (d *delivery) Open(e *envelope.Envelope) { header.Open(e, &d.raw, d.ch.queue.Name) }

// Settle implements dispatch.Delivery.
func (d *delivery) Settle(v envelope.Verdict, attempt int) {
	switch v.Outcome {
	case envelope.Acked:
		d.record(ledger.Ack)
	case envelope.Requeued:
		hold := dispatch.FirstRequeue
		if d.raw.Redelivered {
			hold = dispatch.LaterRequeue
		}
		d.ch.mu.Lock()
		d.ch.requeues++
		d.ch.mu.Unlock()
		time.AfterFunc(hold, func() { d.record(ledger.Requeue) })
	default:
		d.ch.count(1, 0)
		go d.copy(v, attempt) // the window bounds these
	}
}

func (d *delivery) record(op ledger.Op) {
	ch := d.ch
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if op == ledger.Requeue {
		ch.requeues--
	}
	if ch.closed || !ch.ledger.Settle(d.raw.DeliveryTag, op) {
		return
	}
	d.round = ch.round + 1
	ch.lastRound = d.round
	if ch.ledger.Settled() >= ch.batch {
		ch.signal()
	} else if !ch.lingering {
		ch.lingering = true
		ch.linger.Reset(ch.c.cfg.AckDelay)
	}
	ch.announce()
}

// copy acks the original once its copy is confirmed. If that never happens the
// original stays unacked, and goes back when the channel closes.
func (d *delivery) copy(v envelope.Verdict, attempt int) {
	ch := d.ch
	defer ch.count(-1, 0)
	if op, ok := ch.sendCopy(&d.raw, v, attempt); ok {
		d.record(op)
	} else {
		ch.mu.Lock()
		d.round = givenUp
		ch.announce()
		ch.mu.Unlock()
	}
	d.task.Parked()
}

// sendCopy publishes a retry or a dead letter, and returns what to do with the
// original. It reports false if the copy was given up.
func (ch *channel) sendCopy(raw *amqp.Delivery, v envelope.Verdict, attempt int) (ledger.Op, bool) {
	counted := make(chan struct{})
	slow := time.AfterFunc(dispatch.StalledAfter, func() {
		defer close(counted)
		ch.count(0, 1)
		ch.c.log.Error("stalled: a retry or dead-letter copy is not confirmed, so its message stays unacked", "error", ch.c.copyTrouble())
	})
	err := ch.c.copier.Send(ch.epoch.Context(), raw, v, attempt, ch.session.FrameMax())
	if !slow.Stop() {
		<-counted
		ch.count(0, -1)
	}
	if errors.Is(err, copier.ErrUnsendable) {
		return ledger.Discard, true
	}
	return ledger.Ack, err == nil
}

// Commit implements dispatch.Delivery.
func (d *delivery) Commit(ctx context.Context) error {
	ch := d.ch
	for {
		ch.mu.Lock()
		proven, abandoned, closed := d.round > 0 && d.round <= ch.proven, d.round == givenUp, ch.closed
		if d.round > ch.round && !ch.wanted {
			ch.wanted = true
			ch.signal()
		}
		if ch.progress == nil {
			ch.progress = make(chan struct{})
		}
		progress := ch.progress
		ch.mu.Unlock()

		switch {
		case proven:
			return nil
		case abandoned:
			return errGivenUp
		case closed:
			return envelope.ErrStale
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// announce wakes the waiting Commits. Call it with mu held.
func (ch *channel) announce() {
	if ch.progress != nil {
		close(ch.progress)
		ch.progress = nil
	}
}

// count adjusts the numbers of pending and of stuck copies.
func (ch *channel) count(copies, stuck int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.stuck += stuck
	if ch.copies += copies; ch.copies == 0 {
		ch.signal() // a drain may be waiting
	}
}

func (ch *channel) pendingCopies() int {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.copies
}

// copyCounts returns how many copies are not confirmed, and how many of those are overdue.
func (ch *channel) copyCounts() (pending, stuck int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.copies, ch.stuck
}
