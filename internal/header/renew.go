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
// record of the death, which is all that says why some letters are there.
func Renew(d *amqp.Delivery, h History, operation string, limit int) (p amqp.Publishing, whole bool) {
	kept := amqp.Table{keyRenewal: operation}
	for k, v := range d.Headers {
		if k == keyDeath || strings.HasPrefix(k, "x-first-death-") || strings.HasPrefix(k, "x-last-death-") {
			kept[k] = v
		}
	}
	p, whole = Copy(d, h, limit-field.Size(kept))
	delete(p.Headers, originalPrefix+keyDeliveryCount) // it counts looks, and is not the sender's
	maps.Copy(p.Headers, kept)
	return p, whole
}

// Unowned reports whether d was renewed with no record of the queue that it failed in.
// Its history is then that in the queue "".
func Unowned(d *amqp.Delivery) bool { return d.Headers[keyQueue] == "" }
