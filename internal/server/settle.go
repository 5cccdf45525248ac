package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A delivery is a message that a client has and has not settled.
type delivery struct {
	*entry
	tag      uint64
	queue    *queue
	consumer *consumer // nil after basic.get
	deadline time.Time
}

// track gives e its delivery tag and, unless noAck, waits for the client's word.
func (ch *channel) track(q *queue, sub *consumer, e *entry, noAck bool) uint64 {
	if ch.tags++; noAck {
		return ch.tags
	}
	d := &delivery{entry: e, tag: ch.tags, queue: q, consumer: sub, deadline: time.Now().Add(q.ackTimeout)}
	ch.byTag[d.tag] = ch.unacked.PushBack(d)
	if q.unacked++; sub != nil {
		sub.unacked++
	}
	ch.watch(d.deadline)
	return d.tag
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
		for _, d := range ch.upTo(ch.tags) {
			if !time.Now().Before(d.deadline) {
				ch.fail(faultf(preconditionFailed, "delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
					"This timeout value can be configured, see consumers doc guide to learn more", ch.id, d.queue.ackTimeout.Milliseconds()), 0)
				return
			}
			ch.watch(d.deadline)
		}
	})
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
		case requeue:
			d.queue.giveBack(d.entry)
		default:
			d.queue.deadLetter(d.message, rejected)
		}
	}
	return nil
}

// forget reports whether the queue of d can take it back: a deleted one cannot,
// and to a stream every outcome is only credit.
func (ch *channel) forget(d *delivery) bool {
	ch.unacked.Remove(ch.byTag[d.tag])
	delete(ch.byTag, d.tag)
	if d.queue.unacked--; d.consumer != nil {
		d.consumer.unacked--
	}
	d.queue.touch()
	return !d.queue.removed && d.queue.kind != stream
}

// requeueAll goes by consumer tag and then by age, as a quorum queue does.
func (ch *channel) requeueAll() {
	holder := func(d *delivery) string {
		if d.consumer == nil {
			return ""
		}
		return d.consumer.tag
	}
	all := ch.upTo(ch.tags)
	slices.SortStableFunc(all, func(a, b *delivery) int { return cmp.Compare(holder(a), holder(b)) })
	for _, d := range all {
		if ch.forget(d) {
			d.queue.giveBack(d.entry)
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
	ch.requeueAll()
	return ch.reply(r, nil)
}
