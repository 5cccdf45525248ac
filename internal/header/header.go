// Package header maps messages to and from the wire, and owns the "ackq-*"
// headers. Those are a stored format, described in docs/formats.md.
package header

import (
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
)

const (
	prefix = "ackq-"

	keyQueue      = "ackq-queue"
	keyAttempt    = "ackq-attempt"
	keyExchange   = "ackq-exchange"
	keyRoutingKey = "ackq-routing-key"
	keyError      = "ackq-error"
	keyFailedAt   = "ackq-failed-at"
	keyStream     = "ackq-stream"
	keyOffset     = "ackq-offset"

	// What a copy drops is kept under this prefix, in lower case.
	originalPrefix = "ackq-original-"
	keyExpiration  = originalPrefix + "expiration"
	keyUserID      = originalPrefix + "user-id"

	keyDeath         = "x-death"
	keyDeliveryCount = "x-delivery-count"
	keyAcquiredCount = "x-acquired-count"

	timeLayout = "2006-01-02T15:04:05.000Z07:00"
)

// isBrokerHeader reports whether the broker sets or acts on a header.
func isBrokerHeader(key string) bool {
	switch key {
	case "CC", "BCC", keyDeath, keyDeliveryCount, keyAcquiredCount, KeyStreamOffset:
		return true
	}
	return strings.HasPrefix(key, "x-first-death-") || strings.HasPrefix(key, "x-last-death-")
}

// isSenderHeader reports whether a header is the sender's own.
func isSenderHeader(key string) bool { return !strings.HasPrefix(key, prefix) && !isBrokerHeader(key) }

// History is what has happened to a message in one queue.
type History struct {
	Queue                string
	Exchange, RoutingKey string // as first published
	Attempts             int    // handler runs so far
	Error                string
	FailedAt             time.Time
	Stream               string // the stream that it was read from, if any
	Offset               int64
}

// setOrigin ignores names that no message can have been published with.
func (h *History) setOrigin(exchange, key string) {
	if max(len(exchange), len(key)) <= field.MaxName {
		h.Exchange, h.RoutingKey = exchange, key
	}
}

// Owner returns the queue whose history d carries, or "".
func Owner(d *amqp.Delivery) string { return field.Text(d.Headers[keyQueue]) }

func hasHistoryFor(d *amqp.Delivery, queue string) bool {
	return len(d.Headers) > 0 && Owner(d) == queue
}

// Read returns d's history in queue. Headers written for another queue do not
// count, and nor does one of the wrong type.
func Read(d *amqp.Delivery, queue string) History {
	h := History{Queue: queue, Exchange: d.Exchange, RoutingKey: d.RoutingKey}
	if !hasOrigin(d, queue) {
		return h
	}
	if d.Headers[keyRoutingKey] != nil {
		h.setOrigin(field.Text(d.Headers[keyExchange]), field.Text(d.Headers[keyRoutingKey]))
	}
	n, _ := field.Int(d.Headers[keyAttempt])
	h.Attempts = int(min(max(n, 0), math.MaxInt32-1))
	h.Error = field.Text(d.Headers[keyError])
	h.Stream = field.Text(d.Headers[keyStream])
	h.Offset, _ = field.Int(d.Headers[keyOffset])
	h.FailedAt, _ = time.Parse(time.RFC3339, field.Text(d.Headers[keyFailedAt]))
	return h
}

// DeliveryCount returns how often a quorum queue has delivered d before. On a
// first delivery the header, if there is one, is the sender's.
func DeliveryCount(d *amqp.Delivery) int64 {
	if !d.Redelivered {
		return 0
	}
	failed, _ := field.Int(d.Headers[keyDeliveryCount])
	acquired, _ := field.Int(d.Headers[keyAcquiredCount]) // from RabbitMQ 4.3, only this counts every return
	return min(max(failed, acquired, 0), math.MaxInt32)
}

// FillEnvelope fills e from a delivery of queue. Only the body is shared with d.
func FillEnvelope(e *envelope.Envelope, d *amqp.Delivery, queue string) {
	h := Read(d, queue)
	e.Queue, e.Exchange, e.RoutingKey = queue, h.Exchange, h.RoutingKey
	e.Attempt, e.Redelivered, e.OriginalUserID = h.Attempts+1, d.Redelivered, d.UserId
	e.Message = envelope.Message{
		ID: d.MessageId, Body: d.Body, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppId, UserID: d.UserId,
		Timestamp: d.Timestamp, Priority: d.Priority, Transient: d.DeliveryMode != amqp.Persistent,
	}
	expiration := d.Expiration
	if hasOrigin(d, queue) {
		expiration = field.Text(d.Headers[keyExpiration])
		if d.UserId == "" {
			e.OriginalUserID = field.Text(d.Headers[keyUserID])
		}
	}
	if expiration != "" {
		ms, _ := strconv.ParseUint(expiration, 10, 40)
		e.TTL = time.Duration(ms) * time.Millisecond
	}
	for k, v := range d.Headers {
		if isSenderHeader(k) {
			if e.Headers == nil {
				e.Headers = make(map[string]any, len(d.Headers))
			}
			e.Headers[k] = field.Decode(v)
		}
	}
}

// A Death is the broker's record of dead-lettering a message itself.
type Death struct {
	History
	Reason string // "rejected", "expired", "maxlen" or "delivery_limit"
}

// LastDeath returns the latest entry of d's x-death header. The copies that
// ackq makes have none.
func LastDeath(d *amqp.Delivery) (Death, bool) {
	entry := lastDeathEntry(d)
	queue := field.Text(entry["queue"])
	if queue == "" {
		return Death{}, false
	}
	death := Death{History: Read(d, queue), Reason: field.Text(entry["reason"])}
	death.FailedAt, _ = entry["time"].(time.Time)
	if !hasOrigin(d, queue) {
		exchange, key := field.Text(entry["exchange"]), d.RoutingKey
		if keys, _ := entry["routing-keys"].([]any); len(keys) > 0 {
			key = field.Text(keys[0])
		}
		death.setOrigin(exchange, key)
	}
	return death, true
}

func lastDeathEntry(d *amqp.Delivery) amqp.Table {
	deaths, _ := d.Headers[keyDeath].([]any)
	if len(deaths) == 0 {
		return nil
	}
	entry, _ := deaths[0].(amqp.Table)
	return entry
}
