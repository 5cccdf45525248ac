package header

import (
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// keyPartitionKey holds the key of a message in a partition, whose routing key is the partition's number.
const keyPartitionKey = "ackq-key"

// A partitionKey is the one value that a new message may have under ackq's prefix.
type partitionKey string

// WithKey returns a copy of a sender's headers with the key added.
func WithKey(headers map[string]any, key string) map[string]any {
	with := map[string]any{keyPartitionKey: partitionKey(key)}
	maps.Copy(with, headers)
	return with
}

// Key returns the key that d was published with, and whether it has one.
func Key(d *amqp.Delivery) (string, bool) {
	key, ok := d.Headers[keyPartitionKey].(string)
	if !ok || len(key) > field.MaxName {
		return "", false
	}
	return key, true
}

// RestoreKey sets the routing key of d to the key that it was published with, and reports whether it has one.
func RestoreKey(d *amqp.Delivery) bool {
	key, ok := Key(d)
	if ok {
		d.RoutingKey = key
	}
	return ok
}
