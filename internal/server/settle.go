package server

import (
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A delivery is an unacked message.
type delivery struct {
	*entry
	tag      uint64
	queue    *queue
	consumer *consumer // nil after basic.get
	sent     time.Time
	deadline time.Time // zero is never
	detached bool      // the queue no longer counts it as unacked, so settling it does nothing
}

// track gives e its delivery tag and, unless noAck, records it as unacked.
func (ch *channel) track(q *queue, sub *consumer, e *entry, noAck bool) uint64 {
	if ch.lastTag++; noAck {
		return ch.lastTag
	}
	d := &delivery{entry: e, tag: ch.lastTag, queue: q, consumer: sub, sent: ch.server.now}
	ch.byTag[d.tag] = ch.unacked.PushBack(d)
	if q.unacked++; sub != nil {
		sub.unacked++
	}
	ch.setDeadline(d)
	return d.tag
}

func (ch *channel) setDeadline(d *delivery) {
	if timeout, ok := ch.server.version.ackTimeout(d.queue, d.consumer); ok {
		d.deadline = d.sent.Add(timeout)
		ch.checkAckTimeoutBy(d.deadline)
	}
}

// checkAckTimeoutBy makes sure that the ack timeout is checked no later than deadline.
func (ch *channel) checkAckTimeoutBy(deadline time.Time) {
	if !ch.deadline.IsZero() && !deadline.Before(ch.deadline) {
		return
	}
	stopTimer(ch.ackTimer)
	ch.deadline = deadline
	ch.ackTimer = ch.server.after(time.Until(deadline), func() {
		ch.deadline = time.Time{}
		var overdue []*delivery
		for _, d := range ch.unackedUpTo(ch.lastTag) {
			switch {
			case d.deadline.IsZero(), d.detached:
			case ch.server.now.Before(d.deadline):
				ch.checkAckTimeoutBy(d.deadline)
			default:
				overdue = append(overdue, d)
			}
		}
		if len(overdue) > 0 {
			ch.server.version.timeOut(ch, overdue)
		}
	})
}

func (ch *channel) failAckTimeout(d *delivery) {
	ch.fail(amqpErrorf(preconditionFailed, "delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
		"This timeout value can be configured, see consumers doc guide to learn more", ch.id, d.deadline.Sub(d.sent).Milliseconds()), 0)
}

func (ch *channel) unackedUpTo(tag uint64) (run []*delivery) {
	for el := ch.unacked.Front(); el != nil && el.Value.(*delivery).tag <= tag; el = el.Next() {
		run = append(run, el.Value.(*delivery))
	}
	return run
}

// settle serves basic.ack, basic.reject and basic.nack.
func (ch *channel) settle(r *request) *amqpError {
	tag := r.LongLong()
	var multiple, requeue bool
	if r.method == wire.BasicReject {
		r.Flags(&requeue)
	} else {
		r.Flags(&multiple, &requeue)
	}
	var run []*delivery
	switch el := ch.byTag[tag]; {
	case r.end() != nil:
		return r.end()
	case multiple && tag == 0:
		run = ch.unackedUpTo(ch.lastTag)
	case el == nil:
		return amqpErrorf(preconditionFailed, "unknown delivery tag %d", tag)
	case multiple:
		run = ch.unackedUpTo(tag)
	default:
		run = append(run, el.Value.(*delivery))
	}
	for _, d := range run {
		switch returnable := ch.finish(d); {
		case !returnable || r.method == wire.BasicAck:
		case requeue && r.method == wire.BasicReject:
			d.queue.requeue(d.entry, failed)
		case requeue:
			d.queue.requeue(d.entry, released)
		default:
			d.queue.deadLetter(d.message, rejected)
		}
	}
	return nil
}

// finish removes d from its channel and its queue, and returns the result of detach.
func (ch *channel) finish(d *delivery) bool {
	ch.untrack(d)
	return d.detach()
}

func (ch *channel) untrack(d *delivery) {
	ch.unacked.Remove(ch.byTag[d.tag])
	delete(ch.byTag, d.tag)
}

// detach removes d from its queue's unacked messages, and reports whether it can be requeued
// or dead-lettered. It cannot if the queue is deleted. For a stream, every outcome only frees
// room in the window.
func (d *delivery) detach() bool {
	if d.detached {
		return false
	}
	d.detached = true
	if d.queue.unacked--; d.consumer != nil {
		d.consumer.unacked--
	}
	if d.queue.kind == quorum && !d.queue.inUse() {
		d.queue.resetUnusedTimer()
	}
	d.queue.markDirty()
	return !d.queue.removed && d.queue.kind != stream
}

// inReturnOrder returns the unacked messages by subscription and then by age, as a quorum
// queue requeues them.
func (ch *channel) inReturnOrder() []*delivery {
	all := ch.unackedUpTo(ch.lastTag)
	slices.SortStableFunc(all, func(a, b *delivery) int { return ch.server.version.returnOrder(a.consumer, b.consumer) })
	return all
}

func (ch *channel) requeueAll(why returnCause) {
	for _, d := range ch.inReturnOrder() {
		if ch.finish(d) {
			d.queue.requeue(d.entry, why)
		}
	}
}

func (ch *channel) recover(r *request) *amqpError {
	var requeue bool
	r.Flags(&requeue)
	if f := r.end(); f != nil {
		return f
	}
	if !requeue {
		return amqpErrorf(notImplemented, "requeue=false")
	}
	ch.requeueAll(released)
	return ch.reply(r, nil)
}
