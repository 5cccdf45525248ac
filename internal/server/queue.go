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
	exchange           string
	keys               []string // the routing key, then those of CC and BCC
	props              wire.Properties
	body               []byte
	deaths             []death // latest first
	arrivesRedelivered bool    // a dead letter that arrives as redelivered
	earlierReturns     int64   // how often it was requeued to the quorum queues in which it has expired
	deathsLeft         *int    // how often it and its copies may still be dead-lettered; nil before the first time
}

// An entry is a message in one queue.
type entry struct {
	*message
	lane        int
	seq         uint64
	expires     time.Time // zero is never
	redelivered bool
	size        int   // toward max-length-bytes
	returns     int64 // how often it was requeued to a quorum queue
	failures    int64 // the returns that count toward the delivery limit
}

type queue struct {
	server              *Server
	name, kind          string
	durable, autoDelete bool
	owner               *conn      // of an exclusive queue
	args                wire.Table // as declared

	policies                                policyPair
	settings                                wire.Table // the arguments merged with the policies; the next fields come from it
	ttl, maxLength, maxBytes, deliveryLimit int64
	overflow                                string
	ackTimeout                              time.Duration

	ready              backlog
	log                *log // of a stream, whose backlog stays empty
	seq                uint64
	unacked            int
	consumers          []*consumer    // in round-robin order; with a single active consumer, oldest first
	pendingDeadLetters []*message     // dead letters that wait for their target
	delayed            []delayedEntry // soonest first

	dirty, removed                                        bool
	expiryTimer, unusedTimer, deadLetterTimer, delayTimer *time.Timer
	expiryAt                                              time.Time
}

func millis(n int64) time.Duration { return time.Duration(min(max(n, 0), maxTTL)) * time.Millisecond }

func (q *queue) rejects() bool {
	return q.overflow == "reject-publish" || q.overflow == "reject-publish-dlx"
}

// full reports whether the queue would refuse m. A quorum queue refuses only once it is over its limit.
func (q *queue) full(m *message) bool {
	if q.kind == quorum {
		return q.rejects() && q.overLimit(0, 0)
	}
	return q.rejects() && q.overLimit(1, len(m.body))
}

// overLimit reports whether the queue is over a length limit after adding that much. Dead
// letters that wait for their target count too.
func (q *queue) overLimit(messages, bytes int) bool {
	if messages += len(q.pendingDeadLetters); q.maxBytes < math.MaxInt64 {
		for _, letter := range q.pendingDeadLetters {
			bytes += q.sizeOf(letter)
		}
	}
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
	e := &entry{message: m, seq: q.seq, lane: q.laneOf(m), size: q.sizeOf(m), redelivered: m.arrivesRedelivered}
	e.redelivered = e.redelivered || q.kind == quorum && m.earlierReturns > 0
	ttl := q.ttl
	if own, err := strconv.ParseInt(m.props.Expiration, 10, 64); err == nil && (ttl == none || own < ttl) {
		ttl = own
	}
	if ttl != none {
		e.expires = time.Now().Add(millis(ttl))
	}
	// Deliver directly to a waiting consumer. Even a TTL of 0 allows that.
	if sub := q.nextConsumer(); sub != nil && q.ready.len == 0 {
		q.deliver(sub, e)
		return
	}
	q.ready.push(e)
	q.markDirty()
}

func (q *queue) laneOf(m *message) int {
	if q.kind == quorum {
		return q.server.version.quorumLane(&m.props)
	}
	return min(int(m.props.Priority), len(q.ready.lanes)-1)
}

func (q *queue) sizeOf(m *message) int {
	if q.kind == quorum {
		return q.server.version.quorumSize(m)
	}
	return len(m.body)
}

// requeue returns a delivered message to the queue. A classic queue puts it in its old place.
func (q *queue) requeue(e *entry, why returnCause) {
	if e.redelivered = true; q.kind != quorum {
		q.ready.push(e)
		return
	}
	e.returns++
	q.server.version.quorumRequeue(q, e, why)
}

// pushLast puts e at the back of a lane.
func (q *queue) pushLast(e *entry, lane int) {
	q.seq++
	e.seq, e.lane = q.seq, lane
	q.ready.push(e)
}

// properties returns the properties that e is delivered with.
func (q *queue) properties(e *entry) wire.Properties {
	p := e.props
	p.Headers = q.server.version.countHeaders(p.Headers, e)
	if q.kind == quorum && e.returns == 0 { // only the first delivery shows those
		p.Headers = withCount(p.Headers, "x-delivery-count", e.earlierReturns)
	}
	return p
}

// withCount sets a header that is left out while it is 0.
func withCount(h wire.Table, name string, n int64) wire.Table {
	if n == 0 {
		return h
	}
	return h.With(name, wire.Int(n))
}

func (q *queue) markDirty() {
	if !q.dirty {
		q.dirty = true
		q.server.dirty = append(q.server.dirty, q)
	}
}

// advance expires, delivers and drops what it can from the head of the queue.
func (q *queue) advance() {
	if q.kind == stream {
		q.deliverStream()
		return
	}
	for q.head() != nil {
		if sub := q.nextConsumer(); sub != nil {
			q.deliver(sub, q.ready.pop())
		} else if !q.rejects() && q.overLimit(0, 0) {
			q.deadLetter(q.ready.pop().message, maxLength)
		} else {
			break
		}
	}
	if q.head() == nil {
		return
	}
	if e := q.server.version.nextToExpire(q); !e.expires.IsZero() && !e.expires.Equal(q.expiryAt) {
		stopTimer(q.expiryTimer)
		q.expiryTimer, q.expiryAt = q.server.after(time.Until(e.expires), q.markDirty), e.expires
	}
}

// head returns the next message that has not expired.
func (q *queue) head() *entry {
	for q.ready.len > 0 {
		e := q.server.version.nextToExpire(q)
		if e.expires.IsZero() || time.Now().Before(e.expires) {
			return q.ready.peek()
		}
		letter := *q.ready.take(e).message
		letter.earlierReturns += e.failures
		q.deadLetter(&letter, expired)
	}
	return nil
}

// remove deletes the queue, with its messages and bindings, and cancels its consumers.
func (q *queue) remove() {
	if q.removed {
		return
	}
	q.removed = true
	delete(q.server.queues, q.name)
	q.ready.clear()
	q.pendingDeadLetters, q.delayed = nil, nil
	for _, t := range []*time.Timer{q.expiryTimer, q.unusedTimer, q.deadLetterTimer, q.delayTimer} {
		stopTimer(t)
	}
	for _, sub := range slices.Clone(q.consumers) {
		sub.cancel()
	}
	for _, x := range q.server.exchanges {
		q.server.unbind(x, func(b binding) bool { return b.queue == q })
	}
}
