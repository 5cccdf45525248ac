package stream

import (
	"context"
	"fmt"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/hook"
)

// A delivery is a message as it arrived. It is an engine.Delivery.
type delivery struct {
	task   engine.Task
	pass   *pass
	offset int64
	index  int64
	size   int32
	letter *letter // nil unless it is dead-lettered

	// From a Transport it keeps only the stored form, which is far smaller.
	raw    *amqp.Delivery
	stored []byte
}

// A letter is the copy of a message on its way to the dead-letter queue.
type letter struct {
	done chan struct{} // closed when it is confirmed or has failed
	err  error
}

// message returns d as AMQP delivers it.
func (d *delivery) message() *amqp.Delivery {
	if d.raw != nil {
		return d.raw
	}
	raw := new(amqp.Delivery)
	d.pass.decode(raw, d.stored)
	return raw
}

// withOffset is message with the header that the broker adds over AMQP, which a dead letter records.
func (d *delivery) withOffset() *amqp.Delivery {
	raw, headers := *d.message(), amqp.Table{}
	maps.Copy(headers, raw.Headers)
	raw.Headers, headers[header.KeyStreamOffset] = headers, d.offset
	return &raw
}

func (d *delivery) Open(e *envelope.Envelope) {
	p := d.pass.p
	header.FillEnvelope(e, d.message(), p.r.deadLetters.name)
	e.Queue, e.Stream, e.Partition, e.Offset = p.r.cfg.Stream, p.name, p.number, d.offset
}

// HandOut settles d in Auto mode, so the position can advance beyond it.
func (d *delivery) HandOut() (acked bool) {
	if d.offset > d.pass.started.Load() {
		d.pass.started.Store(d.offset)
	}
	if acked = d.pass.p.r.cfg.auto(); acked {
		d.pass.settle(d)
	}
	return acked
}

// Settle carries out an ack or a dead letter. Every other verdict waits in place.
func (d *delivery) Settle(v envelope.Verdict, attempt int) (keepKey bool) {
	if v.Outcome == envelope.Acked {
		d.pass.settle(d)
		return false
	}
	r := d.pass.p.r
	d.letter = &letter{done: make(chan struct{})}
	r.runner.Copies.Add(1)
	d.pass.copies.Add(1)
	go func() { // the window bounds these
		defer r.runner.Copies.Add(-1)
		defer d.pass.copies.Add(-1)
		defer r.deadLetters.waits.begin()()
		d.letter.err = r.deadLetters.copier.DeadLetterFromStream(d.pass.ctx, d.withOffset(), d.pass.p.name, d.offset, v, attempt, d.pass.frameMax)
		if d.letter.err == nil {
			d.pass.settle(d)
		}
		if attempt > 0 { // otherwise it was never pushed
			d.task.Confirm()
		}
		close(d.letter.done)
	}()
	return true
}

func (d *delivery) Origin() hook.Origin {
	ps, r := d.pass, d.pass.p.r
	o := hook.Origin{Name: r.deadLetters.name, Row: r.positions.store.row(ps.p.name), Group: r.cfg.Group}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if o.Advances = d.index == ps.tracker.completed; o.Advances {
		o.Position, o.Stored = ps.tracker.nextPosition(), ps.storedAt
	}
	return o
}

func (d *delivery) Commit(ctx context.Context) error {
	if d.letter != nil {
		if !chans.Await(d.letter.done, ctx.Done()) {
			return ctx.Err()
		} else if d.letter.err != nil {
			return envelope.ErrStale
		}
	}
	ps := d.pass
	var err error
	if ps.p.currentPass() == ps {
		endWait := ps.p.r.positions.commitWaits.begin()
		err = ps.p.r.positions.commit(ctx)
		endWait()
	}
	switch {
	case d.index < ps.storedCount():
		return nil
	case ps.p.currentPass() != ps:
		return envelope.ErrStale
	}
	return err
}

// settleIfUnreadable reports whether some headers of d cannot be read, and if so settles it with
// no handler. The stream keeps the original, and a dead letter says where it is.
func (d *delivery) settleIfUnreadable() bool {
	cause := field.Unreadable(d.raw.Headers)
	if cause == nil {
		return false
	}
	p, r := d.pass.p, d.pass.p.r
	err := fmt.Errorf("message %q at offset %d of %q has %w", d.raw.MessageId, d.offset, p.name, cause)
	r.log.Error("a message cannot be read, and is passed over; the stream keeps it",
		"partition", p.name, "offset", d.offset, "id", d.raw.MessageId, "error", cause)
	if r.cfg.auto() { // which has no dead-letter queue
		r.stats.Note(err)
		r.stats.Drop(1)
		d.pass.settle(d)
		return true
	}
	r.stats.Record(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: err})
	d.Settle(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: field.Partial(cause)}, 0)
	return true
}
