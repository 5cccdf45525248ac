package stream

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// queueExists asks even if the broker cannot put the name in an error, since that works for a stream that exists.
func queueExists(s *link.Session, name string) (bool, error) {
	_, err := topology.Length(s, name)
	exists, err := topology.Exists(err)
	if topology.AccessRefused(err) {
		exists, err = existsBySubscribing(s, name)
	}
	return exists, topology.ExplainLookup(s, name, err)
}

// existsBySubscribing needs only read permission. Any queue but a stream
// refuses the offset, so no message is taken from it.
func existsBySubscribing(s *link.Session, name string) (bool, error) {
	err := s.With(func(ch *amqp.Channel) error {
		_, err := subscribe(ch, name, "look", "next", 1)
		return err
	})
	if link.Code(err) == amqp.PreconditionFailed {
		return true, nil
	}
	return topology.Exists(err)
}

func exchangeExists(s *link.Session, name string) (bool, error) {
	if !s.SafeInShortError(name) {
		return false, unsafeNameError(name)
	}
	exists, err := topology.Exists(s.With(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, true, false, false, false, nil)
	}))
	return exists, topology.Explain(name, err)
}

func unsafeNameError(name string) error {
	return fmt.Errorf("RabbitMQ may close the connection rather than say that %q is missing; "+
		"keep the names of streams, groups and the vhost to Latin-1 on version 3, and on version 4 to ASCII or to 150 bytes together", name)
}
