package header

import (
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Moved returns d for a Copy that goes to another partition. What d carries for the
// queue from then counts in the queue to. key is nil for a message that has none.
func Moved(d *amqp.Delivery, from, to string, key *string) *amqp.Delivery {
	moved := *d
	moved.Headers = amqp.Table{}
	if maps.Copy(moved.Headers, d.Headers); Owner(d) == from {
		moved.Headers[keyQueue] = to
	}
	if key != nil {
		moved.Headers[keyPartitionKey] = *key
	}
	return &moved
}
