package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A QueueType is one of RabbitMQ's kinds of queue.
type QueueType string

const (
	// Quorum queues are replicated, and dead-letter without loss.
	Quorum QueueType = "quorum"

	// Classic queues live on one node.
	Classic QueueType = "classic"
)

// QueueOptions describes a queue. The zero value is a durable quorum queue Q
// that dead-letters through the exchange Q.dlx to the queue Q.dlq.
//
// RabbitMQ cannot change a queue once it exists. If it exists with other
// arguments it is used as it is, with a warning, unless it differs in an option
// that is set here: that is an error.
type QueueOptions struct {
	// Type is Quorum by default, or Classic if Exclusive or AutoDelete is set.
	Type QueueType

	// Bindings route messages to the queue. Their exchanges must exist.
	// Bindings made earlier are never removed.
	Bindings []Binding

	// SingleActiveConsumer delivers to one consumer at a time; the others stand by.
	SingleActiveConsumer bool

	// MaxPriority gives a classic queue priorities from 0 to this number. A
	// quorum queue takes no such option: from RabbitMQ 4.0 it always has
	// priorities, as Message.Priority describes, and on 3.13 it never does.
	MaxPriority uint8

	// MaxLength limits the messages that wait in the queue, and MaxBytes the
	// size of their bodies. A full queue refuses publishes; a quorum queue may
	// overshoot first. Zero means no limit.
	MaxLength int64
	MaxBytes  int64

	// DropOldest makes a full queue dead-letter its oldest message instead of
	// refusing the newest. The broker does that without confirms, so it can
	// lose the message.
	DropOldest bool

	// MessageTTL makes the broker dead-letter a message that has waited this
	// long. Zero means no limit.
	MessageTTL time.Duration

	// AckTimeout is how long a delivery can go without a verdict before all of the consumer's
	// unacked messages are requeued. Zero means the broker's own setting, 30 minutes unless
	// changed. If the queue exists with another value, that applies, and it is no error.
	//
	// From RabbitMQ 4.3 the Consumer enforces the timeout itself, whatever a policy says. There
	// zero means 30 minutes for a keyed quorum queue, and no limit for a classic one.
	AckTimeout time.Duration

	// Exclusive makes a private queue, as for a broadcast. The broker deletes
	// it, with its messages, whenever this Conn's connection is lost; it is
	// then declared again, empty. It has no Q.dlx, Q.dlq or delay queues.
	Exclusive bool

	// AutoDelete makes the broker delete the queue, with its messages, when
	// its last consumer goes. It has no Q.dlx, Q.dlq or delay queues.
	AutoDelete bool

	// DeadLetterExchange names an exchange of your own to use in place of
	// Q.dlx. You declare it, and the queue behind it.
	DeadLetterExchange string

	// DeadLetterKey is the routing key on DeadLetterExchange. Empty means the
	// key that an existing queue has, or else the message's own.
	DeadLetterKey string

	// NoDeadLetter leaves out dead-lettering, as for a queue that is itself a dead-letter
	// queue. A message that would be dead-lettered is lost.
	NoDeadLetter bool

	// Args holds further queue arguments, such as "x-quorum-initial-group-size".
	// They replace ackq's defaults of the same name.
	Args map[string]any
}

// DeclareQueue makes sure that a queue exists, with its bindings and its
// dead-letter exchange and queue, now and after every reconnect, until
// [Conn.DeleteQueue] or [Conn.ForgetQueue]. A second call for the same name adds
// its bindings to those of the first.
//
// A consumer declares its own queue. Use this where a publisher may start
// first, with the same options.
func (c *Conn) DeclareQueue(ctx context.Context, name string, opts QueueOptions) error {
	q, err := topology.NewQueue(name, topology.Options[QueueType, Binding](opts))
	if err == nil {
		err = handle.Link(c).Create(ctx, handle.Declarer(c).QueueDeclaration(q), func(s *link.Session) error {
			_, err := handle.Declarer(c).CreateQueue(s, &q)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	return nil
}
