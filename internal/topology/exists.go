package topology

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// The errors of package broker, which has their documentation.
var (
	ErrUnavailable  = errors.New("the queue exists but is unavailable")
	ErrNoPermission = errors.New("no permission to look")
)

// Missing reports whether err says that a queue or exchange does not exist. A
// queue whose node is down has the same code, and another text.
func Missing(err error) bool {
	reply, ok := link.Reply(err)
	return ok && reply.Code == amqp.NotFound && strings.HasPrefix(reply.Reason, "NOT_FOUND - no ")
}

// Exists turns the error of a lookup into whether the queue or exchange exists. A queue whose node is down gives an error.
func Exists(err error) (bool, error) {
	if Missing(err) {
		return false, nil
	}
	return err == nil, err
}

// Down reports whether err says that a queue exists and cannot be reached, most
// often because its node is down.
func Down(err error) bool { return link.Code(err) == amqp.NotFound && !Missing(err) }

// AccessRefused reports whether the broker refused a passive declare for lack of a
// permission, as RabbitMQ does from 4.2.6 on. The queue or exchange may exist or not.
func AccessRefused(err error) bool { return link.Code(err) == amqp.AccessRefused }

// InExclusiveUse reports whether the broker refused a consumer because the queue has an exclusive one.
func InExclusiveUse(err error) bool {
	reply, ok := link.Reply(err)
	return ok && reply.Code == amqp.AccessRefused && strings.HasSuffix(reply.Reason, " in exclusive use")
}

// Explain adds the cause and the fix to the error of a passive declare of name,
// if that is AccessRefused or Down.
func Explain(name string, err error) error {
	if AccessRefused(err) {
		return fmt.Errorf("%w at %q; grant the user read permission on that name, "+
			"or configure permission on RabbitMQ 4.2.6 and 4.3.0: %w", ErrNoPermission, name, err)
	}
	return ExplainDown(err)
}

// ExplainDown adds the cause and the fix to the error of any call on a queue, if that is Down.
func ExplainDown(err error) error {
	if !Down(err) || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w; start its node, or wait for it: %w", ErrUnavailable, err)
}

// Unavailable returns err with the same text, matching ErrUnavailable. It is for a stream that cannot be served for now.
func Unavailable(err error) error { return unavailableError{err} }

type unavailableError struct{ error }

func (e unavailableError) Unwrap() []error { return []error{e.error, ErrUnavailable} }

const unsafeNameText = "RabbitMQ closes the connection when asked about a missing queue whose name is not Latin-1 (version 3), " +
	"or is long and not ASCII (version 4)"

// ExplainLookup adds the cause to err, if asking about queue has closed the
// connection. Otherwise it is Explain.
func ExplainLookup(s *link.Session, queue string, err error) error {
	if link.Code(err) == amqp.InternalError && !s.SafeInShortError(queue) {
		return fmt.Errorf("%q is probably missing: %s: %w", queue, unsafeNameText, err)
	}
	return Explain(queue, err)
}

// Count returns a queue's numbers of ready messages and of consumers.
func Count(ch *amqp.Channel, queue string) (amqp.Queue, error) {
	// RabbitMQ reports 0 for a quorum queue that is too busy to answer in this time.
	const busy, tries = 250 * time.Millisecond, 8
	for try := 1; ; try++ {
		start := time.Now()
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err != nil || q.Messages > 0 || q.Consumers > 0 || time.Since(start) < busy || try == tries {
			return q, err
		}
	}
}

// CountOn is Count on a channel of its own.
func CountOn(s *link.Session, queue string) (q amqp.Queue, err error) {
	err = s.With(func(ch *amqp.Channel) (err error) {
		q, err = Count(ch, queue)
		return err
	})
	return q, err
}

func checkQueue(s *link.Session, name string) error {
	return s.WithRetry(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
}

// FindQueue returns nil if a queue exists, and otherwise the broker's error. Read
// permission is enough for it on every version.
func FindQueue(s *link.Session, name string) error {
	err := checkQueue(s, name)
	if !AccessRefused(err) {
		return err
	}
	// The broker looks for the queue before it refuses the argument.
	err = s.WithRetry(func(ch *amqp.Channel) error {
		_, err := ch.Consume(name, "", false, false, false, false, amqp.Table{"x-priority": "invalid"})
		return err
	})
	if link.Code(err) == amqp.PreconditionFailed {
		return nil
	}
	return err
}

// FindExchange returns nil if an exchange exists, and otherwise the broker's error.
func FindExchange(s *link.Session, name string) error {
	return s.WithRetry(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, true, false, false, false, nil)
	})
}

// QueueMissing reports whether the broker says that there is no such queue.
func QueueMissing(s *link.Session, name string) bool {
	return s.SafeInShortError(name) && Missing(checkQueue(s, name))
}

// ExchangeMissing reports whether the broker says that there is no such exchange.
func ExchangeMissing(s *link.Session, name string) bool {
	return s.SafeInShortError(name) && Missing(FindExchange(s, name))
}

// peek asks a queue for a message, and requeues it. If the queue is down, the broker
// closes the connection.
func peek(s *link.Session, name string) (got bool, err error) {
	err = s.With(func(ch *amqp.Channel) (err error) {
		_, got, err = ch.Get(name, false)
		return err
	})
	return got, err
}

// checkAvailable returns an error for a queue that was counted as empty only because
// it is down. A quorum queue that is down is counted so.
func checkAvailable(s *link.Session, name string) error {
	var got bool
	var err error
	if checkNotStream(s, name) == nil { // a stream would close the connection too
		got, err = peek(s, name)
	}
	switch {
	case got:
		return fmt.Errorf("%w: %q holds messages; consume them, or set Force to lose them", ErrNotEmpty, name)
	case link.Code(err) == amqp.InternalError:
		return fmt.Errorf("%w, so %q cannot be counted; start its nodes, or set Force: %w", ErrUnavailable, name, err)
	case s.Lost():
		return cmp.Or(err, error(amqp.ErrClosed))
	}
	return nil // any other refusal, as for a single active consumer, does not show that the count is wrong
}

// Length asks once for a queue's number of ready messages, on a channel of its own.
func Length(s *link.Session, queue string) (n int, err error) {
	err = s.With(func(ch *amqp.Channel) error {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		n = q.Messages
		return err
	})
	return n, err
}
