package stream

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// queueExists asks even where the broker cannot quote the name, since that works for a stream that is there.
func queueExists(s *link.Session, name string) (bool, error) {
	exists, err := found(s.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}))
	return exists, topology.ExplainLookUp(s, name, err)
}

func exchangeExists(s *link.Session, name string) (bool, error) {
	if !s.CanQuote(name) {
		return false, cannotAsk(name)
	}
	return found(s.With(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, true, false, false, false, nil)
	}))
}

func cannotAsk(name string) error {
	return fmt.Errorf("RabbitMQ may close the connection rather than say that %q is missing; "+
		"keep the names of streams, groups and the vhost to Latin-1 on version 3, and on version 4 to ASCII or to 150 bytes together", name)
}

// found takes a queue whose node is down for what it is, though the code is the same.
func found(err error) (bool, error) {
	if reply, ok := link.Reply(err); ok && reply.Code == amqp.NotFound && strings.HasPrefix(reply.Reason, "NOT_FOUND - no ") {
		return false, nil
	}
	return err == nil, err
}
