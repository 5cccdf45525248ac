package server

import (
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A delivery is a message that a client has and has not settled.
type delivery struct {
	*entry
	tag       uint64
	queue     *queue
	consumer  *consumer // nil after basic.get
	sent      time.Time
	deadline  time.Time // zero is never
	takenBack bool      // its queue no longer waits for it, so settling it does nothing
}

// track gives e its delivery tag and, unless noAck, waits for the client's word.
func (ch *channel) track(q *queue, sub *consumer, e *entry, noAck bool) uint64 {
	if ch.tags++; noAck {
		return ch.tags
	}
	d := &delivery{entry: e, tag: ch.tags, queue: q, consumer: sub, sent: ch.server.now}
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
		ch.watch(d.deadline)
	}
}

// watch makes sure that the ack timeout is checked no later than deadline.
func (ch *channel) watch(deadline time.Time) {
	if !ch.deadline.IsZero() && !deadline.Before(ch.deadline) {
		return
	}
	stop(ch.watchdog)
	ch.deadline = deadline
	ch.watchdog = ch.server.after(time.Until(deadline), func() {
		ch.deadline = time.Time{}
		var overdue []*delivery
		for _, d := range ch.upTo(ch.tags) {
			switch {
			case d.deadline.IsZero(), d.takenBack:
			case ch.server.now.Before(d.deadline):
				ch.watch(d.deadline)
			default:
				overdue = append(overdue, d)
			}
		}
		if len(overdue) > 0 {
			ch.server.version.timeOut(ch, overdue)
		}
	})
}

func (ch *channel) failOverdue(d *delivery) {
	ch.fail(faultf(preconditionFailed, "delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
		"This timeout value can be configured, see consumers doc guide to learn more", ch.id, d.deadline.Sub(d.sent).Milliseconds()), 0)
}

func (ch *channel) upTo(tag uint64) (run []*delivery) {
	for el := ch.unacked.Front(); el != nil && el.Value.(*delivery).tag <= tag; el = el.Next() {
		run = append(run, el.Value.(*delivery))
	}
	return run
}

// settle serves basic.ack, basic.reject and basic.nack.
func (ch *channel) settle(r *request) *fault {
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
		run = ch.upTo(ch.tags)
	case el == nil:
		return faultf(preconditionFailed, "unknown delivery tag %d", tag)
	case multiple:
		run = ch.upTo(tag)
	default:
		run = append(run, el.Value.(*delivery))
	}
	for _, d := range run {
		switch returnable := ch.forget(d); {
		case !returnable || r.method == wire.BasicAck:
		case requeue && r.method == wire.BasicReject:
			d.queue.giveBack(d.entry, failed)
		case requeue:
			d.queue.giveBack(d.entry, released)
		default:
			d.queue.deadLetter(d.message, rejected)
		}
	}
	return nil
}

// forget ends d for its channel and its queue, and reports what takeBack does.
func (ch *channel) forget(d *delivery) bool {
	ch.untrack(d)
	return d.takeBack()
}

func (ch *channel) untrack(d *delivery) {
	ch.unacked.Remove(ch.byTag[d.tag])
	delete(ch.byTag, d.tag)
}

// takeBack ends d for its queue, and reports whether the queue can have the
// message again: a deleted one cannot, and to a stream every outcome is only credit.
func (d *delivery) takeBack() bool {
	if d.takenBack {
		return false
	}
	d.takenBack = true
	if d.queue.unacked--; d.consumer != nil {
		d.consumer.unacked--
	}
	if d.queue.kind == quorum && !d.queue.inUse() {
		d.queue.use()
	}
	d.queue.touch()
	return !d.queue.removed && d.queue.kind != stream
}

// inReturnOrder goes by subscription and then by age, as a quorum queue does.
func (ch *channel) inReturnOrder() []*delivery {
	all := ch.upTo(ch.tags)
	slices.SortStableFunc(all, func(a, b *delivery) int { return ch.server.version.returnOrder(a.consumer, b.consumer) })
	return all
}

func (ch *channel) requeueAll(why returnCause) {
	for _, d := range ch.inReturnOrder() {
		if ch.forget(d) {
			d.queue.giveBack(d.entry, why)
		}
	}
}

func (ch *channel) recover(r *request) *fault {
	var requeue bool
	r.Flags(&requeue)
	if f := r.end(); f != nil {
		return f
	}
	if !requeue {
		return faultf(notImplemented, "requeue=false")
	}
	ch.requeueAll(released)
	return ch.reply(r, nil)
}
