package dlx

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/topology"
)

// A Reason says why a message became a dead letter. The broker's reasons have
// the broker's spelling, and a later RabbitMQ may add to them.
type Reason string

const (
	// Failed means that a consumer dead-lettered it: its handler said so, or it had no attempts left.
	Failed Reason = "failed"

	// Rejected means that a client rejected it without requeueing.
	Rejected Reason = "rejected"

	// Expired means that it outlived its own TTL or its queue's.
	Expired Reason = "expired"

	// MaxLength means that a full queue dropped it.
	MaxLength Reason = "maxlen"

	// DeliveryLimit means that a quorum queue delivered it too often.
	DeliveryLimit Reason = "delivery_limit"

	// Unknown means that it carries no record, as when it was published
	// straight to the dead-letter queue.
	Unknown Reason = "unknown"
)

// A Letter is a message in a dead-letter queue, and the record of how it got
// there. That record is read from headers, which the broker does not verify.
//
// In [Filter.Match] the Body is read-only: a replay sends the same bytes.
// Changing anything else has no effect on the message.
type Letter struct {
	envelope.Message

	// Queue is the queue that it failed in, and where a replay sends it. With
	// no record of that it is Q for a letter in Q.dlq, and otherwise empty.
	// For a partition it is the whole queue, such as "orders".
	Queue string

	// Stream and Offset say where a stream reader got it; for a super stream,
	// Stream is the partition's own name. Queue is then that of the reader's
	// dead letters, such as "orders@billing": a replay never appends to a stream.
	Stream string
	Offset int64

	// Exchange and RoutingKey are as first published. In a partitioned queue, RoutingKey is the key.
	Exchange, RoutingKey string

	// OriginalUserID is the UserID as first published.
	OriginalUserID string

	// Reason distinguishes a handler's failure from the broker's own dead-lettering.
	Reason Reason

	// Attempts counts the handler runs that failed, and Error is the text of the last one's cause.
	// Where the broker dead-lettered the message, they describe its earlier retries, if it had any.
	Attempts int
	Error    string

	// FailedAt is when it was dead-lettered, or zero if that is unknown. The
	// broker records whole seconds.
	FailedAt time.Time

	// Unreadable says that Headers lacks some of the sender's, which amqp091-go
	// cannot read. Error then says why. See [Filter.AllowHeaderLoss].
	Unreadable bool
}

// history returns what d says about its failure.
func (q *Queue) history(d *amqp.Delivery) (header.History, Reason) {
	// The broker's record comes first: ackq's own may be from an earlier retry.
	if death, ok := header.LastDeath(d); ok && delay.IsLevel(death.Queue) {
		return undelivered(d, death), Expired
	} else if ok && isQueueName(death.Queue) {
		if death.History = withKey(d, death.History); death.Reason == "" {
			return death.History, Unknown
		}
		return death.History, Reason(death.Reason)
	}
	if owner := header.Owner(d); isQueueName(owner) {
		return header.Read(d, owner), Failed
	}
	h := header.History{Exchange: d.Exchange, RoutingKey: d.RoutingKey}
	if header.QueueUnknown(d) {
		h = header.Read(d, "")
	}
	if q.name == topology.DeadQueue(q.source) {
		h.Queue = q.source
	}
	return h, Unknown
}

// undelivered returns the history of a delayed message whose exit queue was gone when it left the shared delay queues.
func undelivered(d *amqp.Delivery, death header.Death) header.History {
	h := header.Read(d, header.Owner(d))
	h.FailedAt, h.Error = death.FailedAt, "it was due, but the last delay queue on its way had been deleted"
	if _, partitioned := header.Key(d); h.Queue == "" && partitioned {
		h.Queue = h.Exchange
	} else if h.Queue == "" && h.Exchange == "" {
		h.Queue = h.RoutingKey
	}
	return h
}

// isQueueName guards a replay, where an overlong key would close the connection.
func isQueueName(s string) bool { return s != "" && len(s) <= field.MaxName }

func newLetter(d *amqp.Delivery, h header.History, queue string, reason Reason) *Letter {
	var e envelope.Envelope
	if header.QueueUnknown(d) {
		header.FillEnvelope(&e, d, "")
	} else {
		header.FillEnvelope(&e, d, h.Queue)
	}
	text, incomplete := unreadable(d, h)
	return &Letter{
		Message: e.Message, OriginalUserID: e.OriginalUserID,
		Queue: queue, Stream: h.Stream, Offset: h.Offset, Exchange: h.Exchange, RoutingKey: h.RoutingKey,
		Reason: reason, Attempts: h.Attempts, Error: text, FailedAt: h.FailedAt, Unreadable: incomplete,
	}
}
