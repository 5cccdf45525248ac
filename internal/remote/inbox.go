package remote

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// routingTime is how long a message that was routed just before an unbind may take to reach the queue.
	routingTime = 100 * time.Millisecond

	// leaveTimeout is how long a close waits for the broker, which deletes an inbox with its connection in any case.
	leaveTimeout = time.Second

	// bindTries is high, since many workers can start at once.
	bindTries = 20
)

// An inbox is the exclusive queue of a worker or an observer. Its bindings keep the Running and
// Workers exchanges from being deleted. It is safe for concurrent use.
type inbox struct {
	session    *link.Session
	ch         *amqp.Channel
	queue      string
	deliveries <-chan amqp.Delivery
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// openInbox consumes a new queue on a channel from open. The broker deletes the queue with the channel.
func openInbox(s *link.Session, c topology.Control, open func() (*amqp.Channel, error)) (*inbox, error) {
	ch, err := open()
	if err != nil {
		return nil, err
	}
	in := &inbox{session: s, ch: ch, queue: c.Inbox(newID())}
	if _, err = ch.QueueDeclare(in.queue, false, true, true, false, amqp.Table{topology.ArgType: topology.Classic}); err != nil {
		_ = ch.Close()
		return nil, err
	}
	if in.deliveries, err = ch.Consume(in.queue, "", true, true, false, false, nil); err != nil {
		_ = ch.Close()
		_ = s.With(func(ch *amqp.Channel) error { // it has had no consumer, so it would stay
			_, err := ch.QueueDelete(in.queue, false, false, false)
			return err
		})
		return nil, err
	}
	return in, nil
}

// bind declares an exchange that the broker deletes with its last binding, and binds the inbox to it.
func (in *inbox) bind(exchange, key string) (err error) {
	for range bindTries { // another's unbind can delete it between the two calls
		err = in.session.With(func(ch *amqp.Channel) error {
			// This changes nothing. It finds a missing read or write permission before there is an exchange to leave behind.
			if err := ch.ExchangeUnbind(exchange, "", exchange, false, nil); err != nil {
				return err
			}
			return topology.BindAutoDelete(ch, in.queue, exchange, key)
		})
		if !topology.Missing(err) {
			break
		}
	}
	return err
}

func (in *inbox) unbind(key string, exchanges ...string) error {
	return in.session.With(func(ch *amqp.Channel) error {
		for _, exchange := range exchanges {
			if err := ch.QueueUnbind(in.queue, key, exchange, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// close unbinds from those exchanges some time before the queue is deleted. RabbitMQ 4.2 closes
// the connection of a publisher whose first message for a queue is being routed as that is deleted.
func (in *inbox) close(ctx context.Context, key string, exchanges ...string) {
	if len(exchanges) > 0 && in.unbind(key, exchanges...) == nil {
		link.Sleep(ctx, routingTime)
	}
	_ = in.ch.Close()
}
