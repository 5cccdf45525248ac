package server

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// v43 is RabbitMQ 4.3, written from its documentation, its source and one run of 4.3.5.
type v43 struct{}

// A quorum queue's priorities on 4.3.
const (
	defaultPriority = 4
	topPriority     = 31
)

const maxHashWords = 2 // in a topic binding

var quorumArgs43 = slices.Concat(typeArgs[quorum], []string{argAckTimeout, argDisconnectedTimeout})

func (v43) String() string { return "4.3.5" }

func (v43) queueArgs(kind string) []string {
	if kind == quorum {
		return quorumArgs43
	}
	return typeArgs[kind]
}

func (v43) checkNewQueue(q *queue) *amqpError {
	if !q.durable && q.owner == nil {
		return amqpErrorf(internalError, "Feature `transient_nonexcl_queues` is deprecated.\nBy default, this feature is not permitted anymore.")
	}
	for _, f := range q.args {
		var problem string
		switch f.Name {
		case argAckTimeout, argDisconnectedTimeout:
			problem = checkInt(f.Value, 0, 1<<63-1, "")
		case argRetryMin, argRetryMax:
			problem = checkInt(f.Value, 1, 1<<63-1, "")
		case argRetryType:
			problem = checkChoice(f.Value, "invalid_delayed_retry_type", retryTypes...)
		}
		if problem != "" {
			return invalidArg(q.String(), f.Name, problem)
		}
	}
	return nil
}

func (v43) checkBinding(source *exchange, key string) *amqpError {
	hashes := len(slices.DeleteFunc(words(key), func(word string) bool { return word != "#" }))
	if source.kind == topic && hashes > maxHashWords {
		return amqpErrorf(preconditionFailed, "Topic binding key '%s' uses %d '#' wildcards, at most %d are allowed", key, hashes, maxHashWords)
	}
	return nil
}

// The delayed-message plugin needs Mnesia, which is gone.
func (v43) pluginTypes() []string {
	return slices.DeleteFunc(v42{}.pluginTypes(), func(kind string) bool { return kind == "x-delayed-message" })
}

// Global qos is off: the count is taken as one for each later subscription.
func (v43) globalQos(ch *channel, count int) *amqpError {
	ch.prefetch = count
	return nil
}

func (v43) policyKeys() map[string]policyKey {
	keys := maps.Clone(policyKeys42)
	keys[argDisconnectedTimeout] = policyKey{valid: atLeast(0)}
	keys[argRetryType] = policyKey{oneOf(retryTypes...), true}
	keys[argRetryMin], keys[argRetryMax] = policyKey{atLeast(1), true}, policyKey{atLeast(1), true}
	return keys
}

func (v43) quorumBacklog() backlog { return backlog{lanes: make([]lane, topPriority+2)} }

func (v43) quorumLane(p *wire.Properties) int {
	if !p.HasPriority() {
		return defaultPriority
	}
	return min(int(p.Priority), topPriority)
}

// The properties count too. The number is near RabbitMQ's, and not the same.
func (v43) quorumSize(m *message) int { return len(m.body) + len(m.props.Header(0)) }

func (v43) purgeWaiting(q *queue) int {
	n := len(q.pendingDeadLetters) + len(q.delayed)
	q.pendingDeadLetters, q.delayed = nil, nil
	return n
}

// A quorum queue checks the first message of each priority.
func (v43) nextToExpire(q *queue) *entry {
	next := q.ready.peek()
	if q.kind != quorum {
		return next
	}
	for _, l := range q.ready.lanes {
		if len(l) > 0 && !l[0].expires.IsZero() && (next.expires.IsZero() || l[0].expires.Before(next.expires)) {
			next = l[0]
		}
	}
	return next
}

// Only a failure counts toward the delivery limit, and returned messages always go first.
func (v43) quorumRequeue(q *queue, e *entry, why returnCause) {
	if why == failed {
		e.failures++
	}
	if q.deliveryLimit >= 0 && e.failures > q.deliveryLimit {
		q.deadLetter(e.message, deliveryLimit)
	} else if wait := q.retryDelay(e, why); wait > 0 {
		q.delay(e, wait)
	} else {
		q.pushLast(e, q.ready.returnedLane())
	}
}

func (v43) returnOrder(a, b *consumer) int {
	number := func(sub *consumer) int {
		if sub == nil {
			return 0
		}
		return sub.number
	}
	return cmp.Compare(number(a), number(b))
}

func (v43) countHeaders(h wire.Table, e *entry) wire.Table {
	return withCount(withCount(h, "x-acquired-count", e.returns), "x-delivery-count", e.failures)
}

func (v43) marksRedelivered(q *queue, reason string) bool {
	return q.kind == quorum && reason == rejected
}

// Only a quorum queue has a timeout. A consumer keeps the one that it started with.
func (v43) ackTimeout(q *queue, sub *consumer) (time.Duration, bool) {
	if sub != nil {
		return sub.ackTimeout, q.kind == quorum
	}
	return q.ackTimeout, q.kind == quorum
}

// Only the overdue messages return. Their consumers are cancelled, and the
// channel is closed if there is none to cancel.
func (v43) timeOut(ch *channel, overdue []*delivery) {
	canCancel := ch.conn.capabilities.Get("consumer_cancel_notify").True()
	fatal := slices.IndexFunc(overdue, func(d *delivery) bool { return !canCancel || !ch.subscribed(d.consumer) })
	for _, d := range overdue {
		if d.detach() {
			d.queue.requeue(d.entry, released)
		}
	}
	if fatal >= 0 {
		ch.failAckTimeout(overdue[fatal])
		return
	}
	for _, d := range overdue {
		if ch.subscribed(d.consumer) {
			d.consumer.cancel()
		}
	}
}
