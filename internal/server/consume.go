package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// quorumPrefetch is a quorum queue's window for a consumer that set none.
const quorumPrefetch = 2000

// A consumer is one subscription.
type consumer struct {
	channel          *channel
	queue            *queue
	tag              string
	number           int // its position among the channel's subscriptions, from 1
	ackTimeout       time.Duration
	noAck, exclusive bool
	priority         int64
	prefetch         int // 0 is no limit
	unacked          int
	cursor           cursor // in a stream
}

func (ch *channel) qos(r *request) *amqpError {
	size, count := r.Long(), r.Short()
	var global bool
	r.Flags(&global)
	switch {
	case r.end() != nil:
		return r.end()
	case size != 0:
		return amqpErrorf(notImplemented, "prefetch_size!=0 (%d)", size)
	case global:
		if f := ch.server.version.globalQos(ch, int(count)); f != nil {
			return f
		}
	default:
		ch.prefetch = int(count)
	}
	return ch.reply(r, nil)
}

func (ch *channel) consume(r *request) *amqpError {
	r.Short()
	name := r.name()
	sub := &consumer{channel: ch, tag: r.ShortString(), prefetch: ch.prefetch}
	r.Flags(new(bool), &sub.noAck, &sub.exclusive, &r.noWait)
	args := r.Table()
	if name == replyTo {
		return ch.consumeReplies(r, sub)
	}
	var isInteger bool
	sub.priority, isInteger = args.Get("x-priority").Int()
	q, missing := ch.queue(name)
	if f := cmp.Or(r.end(), missing); f != nil {
		return f
	}
	if args.Get("x-priority").Present() && !isInteger {
		return amqpErrorf(preconditionFailed, "invalid arg 'x-priority' for %v: expected integer", q)
	}
	if f := q.checkConsumer(sub, args); f != nil {
		return f
	}
	switch q.kind {
	case quorum:
		sub.exclusive, sub.prefetch = false, cmp.Or(sub.prefetch, quorumPrefetch)
	case stream:
		sub.exclusive, sub.cursor = false, q.log.seek(args.Get(argOffset))
	}
	switch {
	case ch.consumers[sub.tag] != nil:
		return amqpErrorf(notAllowed, "attempt to reuse consumer tag '%s'", sub.tag)
	case sub.exclusive && (len(q.consumers) > 0 || q.singleActive()), len(q.consumers) > 0 && q.consumers[0].exclusive:
		return amqpErrorf(accessRefused, "%v in exclusive use", q)
	case sub.priority != 0 && q.kind == quorum && q.singleActive():
		return unsupported("consumer priorities with a single active consumer")
	case sub.tag == "":
		sub.tag = ch.server.newName("amq.ctag")
	}
	ch.subscriptions++
	sub.number, sub.ackTimeout = ch.subscriptions, q.ackTimeout
	if ms, ok := args.Get(argAckTimeout).Int(); ok {
		sub.ackTimeout = millis(ms)
	}
	sub.queue, ch.consumers[sub.tag] = q, sub
	q.consumers = append(q.consumers, sub)
	q.resetUnusedTimer()
	q.markDirty()
	return ch.reply(r, wire.Buffer{}.ShortString(sub.tag))
}

func (ch *channel) cancel(r *request) *amqpError {
	tag := r.ShortString()
	r.Flags(&r.noWait)
	if f := r.end(); f != nil {
		return f
	}
	if sub := ch.consumers[tag]; sub != nil {
		sub.end()
	} else if ch.replies != nil && ch.replies.tag == tag {
		ch.endReplies()
	}
	return ch.reply(r, wire.Buffer{}.ShortString(tag))
}

// end stops deliveries. Messages already delivered stay unacked on the channel.
func (sub *consumer) end() {
	q := sub.queue
	delete(sub.channel.consumers, sub.tag)
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == sub })
	if q.autoDelete && len(q.consumers) == 0 {
		q.remove()
	}
	q.resetUnusedTimer()
	q.markDirty()
}

// cancel ends a subscription that the client did not ask to end.
func (sub *consumer) cancel() {
	sub.end()
	if sub.channel.conn.capabilities.Get("consumer_cancel_notify").True() {
		sub.channel.send(wire.BasicCancel.Begin().ShortString(sub.tag).Flag(true))
	}
}

// subscribed reports whether sub, which may be nil, has not ended.
func (ch *channel) subscribed(sub *consumer) bool { return sub != nil && ch.consumers[sub.tag] == sub }

func (sub *consumer) ready() bool {
	c := sub.channel.conn
	return !c.closing && !c.out.closing && c.out.bytes < pauseDeliveryBytes && (sub.noAck || sub.prefetch == 0 || sub.unacked < sub.prefetch)
}

// takeUnsent is for a channel that closes. A quorum queue of RabbitMQ fills a window at once, however slowly the
// client reads. Here deliveries wait for the client, so the rest of the window counts as delivered only now.
func (sub *consumer) takeUnsent() {
	q := sub.queue
	if q.kind != quorum || sub.noAck || len(q.consumers) > 1 || sub.channel.conn.out.bytes < pauseDeliveryBytes {
		return
	}
	for sub.unacked < sub.prefetch && q.head() != nil {
		sub.channel.track(q, sub, q.ready.pop(), false)
	}
}

func (q *queue) singleActive() bool { return q.args.Get(argSingleActive).True() }

// nextConsumer returns the next consumer that has room in its window, or nil.
func (q *queue) nextConsumer() (next *consumer) {
	candidates := q.consumers
	if len(candidates) > 1 && q.singleActive() {
		candidates = candidates[:1]
	}
	for _, sub := range candidates {
		if sub.ready() && (next == nil || sub.priority > next.priority) {
			next = sub
		}
	}
	return next
}

func (q *queue) deliver(sub *consumer, e *entry) {
	if len(q.consumers) > 1 && !q.singleActive() {
		i := slices.Index(q.consumers, sub)
		q.consumers = append(slices.Delete(q.consumers, i, i+1), sub)
	}
	ch := sub.channel
	tag := ch.track(q, sub, e, sub.noAck)
	method := wire.BasicDeliver.Begin().ShortString(sub.tag).LongLong(tag).Flag(e.redelivered).ShortString(e.exchange).ShortString(e.keys[0])
	p := q.properties(e)
	ch.conn.sendContent(ch.id, method, &p, e.body)
}

func (ch *channel) get(r *request) *amqpError {
	r.Short()
	name := r.name()
	var noAck bool
	r.Flags(&noAck)
	q, missing := ch.queue(name)
	if f := cmp.Or(r.end(), missing); f != nil {
		return f
	}
	if q.kind == stream {
		return amqpErrorf(notImplemented, "basic.get not supported by stream queues %v", q)
	}
	if q.kind == quorum && q.singleActive() {
		return amqpErrorf(resourceLocked, `cannot obtain access to locked %v. basic.get operations are not supported by <<"quorum">> queues with single active consumer`, q)
	}
	q.resetUnusedTimer()
	q.markDirty()
	if q.head() == nil {
		ch.send(wire.BasicGetEmpty.Begin().ShortString(""))
		return nil
	}
	e := q.ready.pop()
	tag := ch.track(q, nil, e, noAck)
	method := wire.BasicGet.Ok().Begin().LongLong(tag).Flag(e.redelivered).ShortString(e.exchange).ShortString(e.keys[0]).Long(uint32(q.ready.len))
	p := q.properties(e)
	ch.conn.sendContent(ch.id, method, &p, e.body)
	return nil
}
