// Package envelope defines a message, the Envelope in which a consumer
// delivers it, and the verdicts that finalize an Envelope.
package envelope

import (
	"time"

	"github.com/ackq/ackq/internal/hook"
)

// A Message is what a publisher sends. Every field is optional.
type Message struct {
	// ID identifies the message across resends and retries. The publisher
	// fills in a UUIDv7 when it is empty; other producers may leave it so.
	ID string

	// Body is the payload. On an Envelope it is read-only: a retry or
	// dead-letter copy is made from the same bytes.
	Body []byte

	ContentType     string // such as "application/json"
	ContentEncoding string // such as "gzip"

	// Headers holds numbers, strings, bools, times, nil, and slices and
	// string-keyed maps of those. An int arrives as int64, a slice as []any, a
	// map as map[string]any, and a time in whole seconds. Other producers choose
	// other types, so read a header with [Message.HeaderInt] and its like.
	//
	// On an Envelope these are the sender's own: none of ackq's ("ackq-*") or
	// the broker's ("x-death" and related headers, "x-delivery-count", "CC").
	Headers map[string]any

	CorrelationID string // ties a reply to its request
	ReplyTo       string // where a reply should go
	Type          string // the application's name for this kind of message
	AppID         string // the sending application

	// UserID, when set, must be the user that the publisher logged in as; the
	// broker refuses anything else. It is empty once a message has been through
	// a delay queue or a replay: see [Envelope.OriginalUserID]. The broker does not
	// check it for a publisher on the stream protocol.
	UserID string

	// Timestamp travels in whole seconds.
	Timestamp time.Time

	// Priority lets a message overtake others. Use 0 for normal and 5 for urgent:
	// those keep their order on every queue that has priorities.
	//
	// A quorum queue needs no setting. RabbitMQ 4.0 to 4.2 have two levels, and
	// above 4 is high. From 4.3 there are 32, and 0 counts as 4, so 1 to 3 go
	// behind it. 3.13 ignores Priority. On a classic queue higher goes first, up
	// to QueueOptions.MaxPriority.
	Priority uint8

	// TTL is how long the message may wait in a queue before the broker
	// dead-letters or drops it. Zero means no limit. It does not apply to a
	// retry or dead-letter copy.
	TTL time.Duration

	// Transient lets a classic queue keep the message in memory only, so that
	// a broker restart loses it.
	Transient bool
}

// An Envelope is one delivery of a Message.
//
// In Manual mode it stays on the broker until it gets a verdict: Ack, Retry,
// RetryAfter, Postpone, Requeue or DeadLetter. Verdicts never block, are safe
// from any goroutine, and the first one wins. A copy of an Envelope shares its
// verdict.
//
// An Envelope built by hand only records its verdict. To test a handler under a
// consumer's rules, retry policy included, use ackqtest.Run.
type Envelope struct {
	Message

	// Queue is the queue, stream or super stream that it was consumed from.
	Queue string

	// Exchange and RoutingKey are as first published, on every attempt.
	Exchange, RoutingKey string

	// OriginalUserID is the UserID as first published, on every attempt. After
	// the first it is read from a header, which the broker does not verify.
	OriginalUserID string

	// Attempt counts handler runs that ended in a retry, plus this one.
	Attempt int

	// Redelivered reports that the broker may have delivered this attempt
	// before, as after a lost connection or a Requeue.
	Redelivered bool

	// Stream is the stream that holds it: in a super stream, the partition's own
	// name, such as "orders-2". It, Partition and Offset are zero for a queue, even one with partitions.
	Stream    string
	Partition int
	Offset    int64

	slot //nolint:unused // package hook reaches it through the method that it promotes
}

type slot = hook.Slot[Verdict] //nolint:unused // as above
