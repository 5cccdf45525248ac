package stream

import (
	"fmt"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
)

// passUnreadable reports whether d lacks some headers, and if so settles it with no
// handler. The stream keeps the original, and a dead letter says where.
func (d *delivery) passUnreadable() bool {
	cause := field.Unreadable(d.raw.Headers)
	if cause == nil {
		return false
	}
	p, r := d.pass.p, d.pass.p.r
	err := fmt.Errorf("message %q at offset %d of %q has %w", d.raw.MessageId, d.offset, p.name, cause)
	r.log.Error("a message cannot be read, and is passed over; the stream keeps it",
		"partition", p.name, "offset", d.offset, "id", d.raw.MessageId, "error", cause)
	if r.cfg.Acking == acking.Auto { // which has no dead-letter queue
		r.dispatch.Note(err)
		r.dispatch.Drop(1)
		d.Settle(envelope.Verdict{Outcome: envelope.Acked}, 0)
		return true
	}
	r.dispatch.Record(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: err})
	d.Settle(envelope.Verdict{Outcome: envelope.DeadLettered, Cause: field.Partial(cause)}, 0)
	return true
}
