package stream

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// queueExists asks even where the broker cannot quote the name, since that works for a stream that is there.
func queueExists(s *link.Session, name string) (bool, error) {
	exists, err := found(s.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}))
	if link.Code(err) == amqp.InternalError && !s.CanQuote(name) {
		err = fmt.Errorf("%w: %w", cannotAsk(name), err)
	}
	return exists, err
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
	return fmt.Errorf("RabbitMQ 3 closes the connection rather than say that %q is missing; "+
		"keep the names of streams, groups and the vhost to Latin-1, or use RabbitMQ 4", name)
}

// found takes a queue whose node is down for what it is, though the code is the same.
func found(err error) (bool, error) {
	if reply, ok := link.Reply(err); ok && reply.Code == amqp.NotFound && strings.HasPrefix(reply.Reason, "NOT_FOUND - no ") {
		return false, nil
	}
	return err == nil, err
}
