package ackqtest

import (
	"fmt"

	"github.com/ackq/ackq/internal/server"
)

// A Version is a release of RabbitMQ that a [Broker] can follow.
type Version int

const (
	// RabbitMQ42 is the default. ackq's tests compare it with a real RabbitMQ 4.2.
	RabbitMQ42 Version = iota

	// RabbitMQ43 has other ack timeouts, delivery counts and priorities. It is
	// written from RabbitMQ's documentation and source, and is compared with no real broker.
	RabbitMQ43
)

// SetVersion makes the Broker behave as that version. Call it before connecting,
// or later to test an upgrade: a change cuts every connection, and queues keep
// their arguments and messages. It panics if v is not one of the constants.
func (b *Broker) SetVersion(v Version) {
	switch v {
	case RabbitMQ42:
		b.server.SetVersion(server.V42)
	case RabbitMQ43:
		b.server.SetVersion(server.V43)
	default:
		panic(fmt.Sprintf("ackqtest: there is no Version %d; use RabbitMQ42 or RabbitMQ43", v))
	}
}
