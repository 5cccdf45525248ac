package header

import amqp "github.com/rabbitmq/amqp091-go"

const keyProbe = "ackq-probe"

// Probe returns a message whose only use is to reach a partition's active consumer.
func Probe() amqp.Publishing { return amqp.Publishing{Headers: amqp.Table{keyProbe: true}} }

// IsProbe reports whether d is a Probe.
func IsProbe(d *amqp.Delivery) bool { return len(d.Body) == 0 && d.Headers[keyProbe] == true }
