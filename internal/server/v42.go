package server

import (
	"cmp"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// v42 is RabbitMQ 4.2. The protocol scenarios compare it with the real one.
type v42 struct{}

// The lanes of a quorum queue on 4.2, below that of returned messages.
const (
	normalLane = iota
	highLane
)

func (v42) String() string { return "4.2.0" }

func (v42) queueArgs(kind string) []string            { return typeArgs[kind] }
func (v42) checkNewQueue(*queue) *amqpError           { return nil }
func (v42) checkBinding(*exchange, string) *amqpError { return nil }

func (v42) pluginTypes() []string {
	return []string{"x-consistent-hash", "x-delayed-message", "x-local-random", "x-modulus-hash", "x-random", "x-recent-history"}
}

func (v42) globalQos(_ *channel, count int) *amqpError {
	if count != 0 {
		return unsupported("global qos")
	}
	return nil
}

func (v42) policyKeys() map[string]policyKey { return policyKeys42 }

func (v42) quorumBacklog() backlog { return backlog{lanes: make([]lane, highLane+2), fair: true} }

func (v42) quorumLane(p *wire.Properties) int {
	if p.Priority > 4 {
		return highLane
	}
	return normalLane
}

func (v42) quorumSize(m *message) int { return len(m.body) }

func (v42) purgeWaiting(*queue) int { return 0 }

// Only the next message expires, so a short TTL waits behind a long one.
func (v42) nextToExpire(q *queue) *entry { return q.ready.peek() }

// Every return counts toward the delivery limit. With no limit, the message goes to the back.
func (v42) quorumRequeue(q *queue, e *entry, _ returnCause) {
	switch e.failures++; {
	case q.deliveryLimit < 0:
		q.pushLast(e, q.laneOf(e.message))
	case e.failures > q.deliveryLimit:
		q.deadLetter(e.message, deliveryLimit)
	default:
		q.pushLast(e, q.ready.returnedLane())
	}
}

func (v42) returnOrder(a, b *consumer) int {
	tag := func(sub *consumer) string {
		if sub == nil {
			return ""
		}
		return sub.tag
	}
	return cmp.Compare(tag(a), tag(b))
}

func (v42) countHeaders(h wire.Table, e *entry) wire.Table {
	return withCount(h, "x-delivery-count", e.returns)
}

func (v42) marksRedelivered(*queue, string) bool { return false }

func (v42) ackTimeout(q *queue, _ *consumer) (time.Duration, bool) { return q.ackTimeout, true }

func (v42) timeOut(ch *channel, overdue []*delivery) { ch.failAckTimeout(overdue[0]) }

// The unacked messages are requeued at once, as after any lost connection.
func (v42) loseNode(*channel) {}
