package header

import (
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const keyRenewal = "ackq-renewal"

// Renewal returns the ID of the operation that made d with Renew, or "".
func Renewal(d *amqp.Delivery) string { return field.Text(d.Headers[keyRenewal]) }

// Renew is Copy for a dead letter that stays in its queue. It keeps the broker's
// record of the death, which for some dead letters is the only record of the cause.
func Renew(d *amqp.Delivery, h History, operation string, limit int) (p amqp.Publishing, complete bool) {
	kept := amqp.Table{keyRenewal: operation}
	for k, v := range d.Headers {
		if k == keyDeath || strings.HasPrefix(k, "x-first-death-") || strings.HasPrefix(k, "x-last-death-") {
			kept[k] = v
		}
	}
	p, complete = Copy(d, h, limit-field.Size(kept))
	delete(p.Headers, originalPrefix+keyDeliveryCount) // it counts reads of the dead-letter queue, and is not the sender's
	maps.Copy(p.Headers, kept)
	return p, complete
}

// QueueUnknown reports whether d was renewed with no record of the queue that it failed in.
// Its history is then that in the queue "".
func QueueUnknown(d *amqp.Delivery) bool { return d.Headers[keyQueue] == "" }
