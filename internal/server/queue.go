package server

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

const (
	defaultDeliveryLimit = 20
	none                 = -1 // a limit or TTL that is not set
)

// A message is shared by the queues that it was routed to, and never changes.
type message struct {
	exchange string
	keys     []string // the routing key, then those of CC and BCC
	props    wire.Properties
	body     []byte
	deaths   []death // latest first
	budget   *int    // deaths left to it and its copies; nil before the first
}

// An entry is a message in one queue.
type entry struct {
	*message
	lane        int
	seq         uint64
	expires     time.Time // zero is never
	redelivered bool
	returns     int64
}

type queue struct {
	server              *Server
	name, kind          string
	durable, autoDelete bool
	owner               *conn // of an exclusive queue
	args                wire.Table

	ttl, maxLength, maxBytes, deliveryLimit int64
	overflow                                string
	ackTimeout                              time.Duration

	ready       backlog
	log         *log // of a stream, whose backlog stays empty
	seq         uint64
	unacked     int
	consumers   []*consumer // by turn; with a single active one, by age
	undelivered []*message  // dead letters that wait for their target

	touched, removed         bool
	expiry, unused, redirect *time.Timer
	expiryAt                 time.Time
}

func (q *queue) configure() {
	number := func(arg string, otherwise int64) int64 {
		if n, ok := q.args.Get(arg).Int(); ok {
			return n
		}
		return otherwise
	}
	q.ttl, q.deliveryLimit = number(argTTL, none), none
	q.maxLength, q.maxBytes = number(argMaxLength, math.MaxInt64), number(argMaxBytes, math.MaxInt64)
	q.ackTimeout = millis(number(argAckTimeout, ackTimeout.Milliseconds()))
	q.overflow, _ = q.args.Get(argOverflow).Text()
	q.ready.lanes = make([]lane, number(argMaxPriority, 0)+1)
	if q.kind == stream {
		q.log = newLog(q.args)
	}
	if q.kind == quorum {
		q.deliveryLimit = number(argDeliveryLimit, defaultDeliveryLimit)
		q.ready = backlog{lanes: make([]lane, returnedLane+1), fair: true}
		if q.overflow == "reject-publish-dlx" { // accepted, but not supported
			q.overflow = ""
		}
	}
}

func millis(n int64) time.Duration { return time.Duration(min(max(n, 0), maxTTL)) * time.Millisecond }

func (q *queue) rejects() bool {
	return q.overflow == "reject-publish" || q.overflow == "reject-publish-dlx"
}

// full reports whether the queue would refuse m. A quorum queue notices only
// once it is over its limit.
func (q *queue) full(m *message) bool {
	if q.kind == quorum {
		return q.rejects() && q.over(0, 0)
	}
	return q.rejects() && q.over(1, len(m.body))
}

func (q *queue) over(messages, bytes int) bool {
	return int64(q.ready.len+messages) > q.maxLength || int64(q.ready.bytes+bytes) > q.maxBytes
}

// offer enqueues m, and reports false if the queue refuses it.
func (q *queue) offer(m *message) bool {
	if !q.full(m) {
		q.enqueue(m)
		return true
	}
	if q.overflow == "reject-publish-dlx" {
		q.deadLetter(m, maxLength)
	}
	return false
}

func (q *queue) enqueue(m *message) {
	if q.kind == stream {
		q.write(m)
		return
	}
	q.seq++
	e := &entry{message: m, seq: q.seq, lane: q.laneOf(m)}
	ttl := q.ttl
	if own, err := strconv.ParseInt(m.props.Expiration, 10, 64); err == nil && (ttl == none || own < ttl) {
		ttl = own
	}
	if ttl != none {
		e.expires = time.Now().Add(millis(ttl))
	}
	// Straight to a consumer that is waiting, which even a TTL of 0 allows.
	if sub := q.nextConsumer(); sub != nil && q.ready.len == 0 {
		q.deliver(sub, e)
		return
	}
	q.ready.push(e)
	q.touch()
}

func (q *queue) laneOf(m *message) int {
	if q.kind != quorum {
		return min(int(m.props.Priority), len(q.ready.lanes)-1)
	} else if m.props.Priority > 4 {
		return highLane
	}
	return normalLane
}

// giveBack takes back a message that was delivered. A classic queue puts it in
// its old place, and a quorum queue behind those that came back before it.
func (q *queue) giveBack(e *entry) {
	e.redelivered = true
	if q.kind == quorum {
		if e.returns++; q.deliveryLimit >= 0 && e.returns > q.deliveryLimit {
			q.deadLetter(e.message, deliveryLimit)
			return
		}
		q.seq++
		if e.seq, e.lane = q.seq, returnedLane; q.deliveryLimit < 0 {
			e.lane = q.laneOf(e.message)
		}
	}
	q.ready.push(e)
}

// properties returns those that e is delivered with.
func (q *queue) properties(e *entry) wire.Properties {
	p := e.props
	if e.returns > 0 {
		p.Headers = p.Headers.With("x-delivery-count", wire.Int(e.returns))
	}
	return p
}

func (q *queue) touch() {
	if !q.touched {
		q.touched = true
		q.server.touched = append(q.server.touched, q)
	}
}

// advance expires, delivers and drops what it can from the head of the queue.
func (q *queue) advance() {
	if q.kind == stream {
		q.feed()
		return
	}
	for q.head() != nil {
		if sub := q.nextConsumer(); sub != nil {
			q.deliver(sub, q.ready.pop())
		} else if !q.rejects() && q.over(0, 0) {
			q.deadLetter(q.ready.pop().message, maxLength)
		} else {
			break
		}
	}
	if e := q.head(); e != nil && !e.expires.IsZero() && !e.expires.Equal(q.expiryAt) {
		stop(q.expiry)
		q.expiry, q.expiryAt = q.server.after(time.Until(e.expires), q.touch), e.expires
	}
}

// head returns the next message that has not expired. Only the head expires,
// so a short TTL waits behind a long one.
func (q *queue) head() *entry {
	for q.ready.len > 0 {
		if e := q.ready.peek(); e.expires.IsZero() || time.Now().Before(e.expires) {
			return e
		}
		q.deadLetter(q.ready.pop().message, expired)
	}
	return nil
}

// use restarts the time after which x-expires deletes a queue with no consumers.
func (q *queue) use() {
	stop(q.unused)
	if ms, ok := q.args.Get(argExpires).Int(); ok && len(q.consumers) == 0 && !q.removed {
		var t *time.Timer
		t = q.server.after(millis(ms), func() {
			if q.unused == t && len(q.consumers) == 0 {
				q.remove()
			}
		})
		q.unused = t
	}
}

// remove deletes the queue, with its messages and bindings, and cancels its consumers.
func (q *queue) remove() {
	if q.removed {
		return
	}
	q.removed = true
	delete(q.server.queues, q.name)
	q.ready.clear()
	q.undelivered = nil
	for _, t := range []*time.Timer{q.expiry, q.unused, q.redirect} {
		stop(t)
	}
	for _, sub := range slices.Clone(q.consumers) {
		sub.end()
		if sub.channel.conn.capabilities.Get("consumer_cancel_notify").True() {
			sub.channel.send(wire.BasicCancel.Begin().ShortString(sub.tag).Flag(true))
		}
	}
	for _, x := range q.server.exchanges {
		q.server.unbind(x, func(b binding) bool { return b.queue == q })
	}
}
