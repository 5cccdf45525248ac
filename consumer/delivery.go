package consumer

import (
	"cmp"
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
)

var errSlowCopy = errors.New("the broker is slow to confirm a retry or dead-letter copy")

// A delivery is a message from the queue in Manual mode. It carries out the verdict.
type delivery struct {
	engine.ManualDelivery
	task engine.Task
	m    *manualReader
	raw  amqp.Delivery

	// round is the first round trip that covers its verdict, or 0 while the acker
	// does not have that. acker.mu guards it.
	round int
}

func (d *delivery) Open(e *envelope.Envelope) { d.m.fill(e, &d.raw) }

// fill names the whole queue in the Envelope of a partition's message, as the user does.
func (m *manualReader) fill(e *envelope.Envelope, raw *amqp.Delivery) {
	header.FillEnvelope(e, raw, m.queue.Name)
	e.Queue = m.queue.Base()
}

func (d *delivery) Settle(v envelope.Verdict, attempt int) (keepKey bool) {
	switch m := d.m; v.Outcome {
	case envelope.Acked:
		m.acks.record(d, ledger.Ack)
	case envelope.Requeued:
		delay := engine.FirstRequeueDelay
		if d.raw.Redelivered {
			delay = engine.LaterRequeueDelay
		}
		m.requeues.Add(1)
		time.AfterFunc(delay, func() {
			m.requeues.Add(-1)
			m.acks.record(d, ledger.Requeue)
		})
	default:
		m.source.addCopies(1)
		go func() { // the window bounds these
			defer m.source.addCopies(-1)
			d.copyThenAck(v, attempt)
			d.task.Confirm()
		}()
	}
	return d.m.c.cfg.keepsKey(v)
}

// keepsKey reports whether later messages of a key must wait until v is carried out.
func (cfg *Config) keepsKey(v envelope.Verdict) bool {
	return v.Outcome == envelope.DeadLettered && cfg.ordered()
}

func (d *delivery) Commit(ctx context.Context) error { return d.m.acks.commit(ctx, d) }

// copyThenAck acks d once its retry or dead-letter copy is confirmed.
func (d *delivery) copyThenAck(v envelope.Verdict, attempt int) {
	if op, ok := d.m.sendCopy(&d.raw, v, attempt); ok {
		d.m.acks.record(d, op)
	} else {
		d.m.acks.giveUp(d)
	}
}

// sendCopy publishes a retry or a dead letter, and returns what to do with the
// original. It reports false if the copy was given up.
func (m *manualReader) sendCopy(raw *amqp.Delivery, v envelope.Verdict, attempt int) (ledger.Op, bool) {
	slow := time.AfterFunc(engine.StalledAfter, func() {
		m.overdueCopies.Add(1)
		m.c.log.Error("stalled: a retry or dead-letter copy is not confirmed, so its message stays unacked", "error", m.c.copyErr())
	})
	err := m.source.copier.Send(m.epoch.Context(), raw, v, attempt, m.session.FrameMax())
	if !slow.Stop() {
		m.overdueCopies.Add(-1)
	}
	if errors.Is(err, copier.ErrUnsendable) {
		return ledger.Discard, true
	}
	return ledger.Ack, err == nil
}

// copyErr says why a copy is overdue.
func (c *Consumer) copyErr() error { return cmp.Or(c.copier.Err(), errSlowCopy) }
