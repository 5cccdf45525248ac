package header

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// keySendID names the operation that last sent a retry before it was due. It has
// originalPrefix because every version of ackq keeps those headers in its copies.
const keySendID = originalPrefix + "send-id"

// DueNow returns a copy of the waiting retry d that its queue's consumer runs at once.
// sendID names the operation, and SendID returns it for the later retries of that message.
func DueNow(d *amqp.Delivery, sendID string, frameMax int) amqp.Publishing {
	retry := *d
	retry.Expiration = "" // it is the delay queue's, and the sender's is in a header already
	room := QueueRoom + 1 + len(keySendID) + field.Size(sendID)
	p, _ := Copy(&retry, Read(d, Owner(d)), frameMax-room) // the history fitted with less room, for the delay
	p.Headers[keySendID] = sendID
	return p
}

// SendID returns the operation that last sent d before it was due, or "".
func SendID(d *amqp.Delivery) string { return field.Text(d.Headers[keySendID]) }

// Due returns when the retry d may run, or the zero time if it does not say.
func Due(d *amqp.Delivery) time.Time {
	due, _ := time.Parse(time.RFC3339, field.Text(d.Headers[keyDue]))
	return due
}
