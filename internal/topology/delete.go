package topology

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
)

// The errors of package broker, which has their documentation.
var (
	ErrNotEmpty = errors.New("not empty")
	ErrInUse    = errors.New("in use")
)

// DeleteOptions are those of broker.DeleteQueueOptions that apply to every kind of queue.
type DeleteOptions struct {
	Force, KeepDeadLetters bool

	// Exits has the exit queues of package delay, by the queue that they lead to.
	Exits map[string]string
}

// DeleteQueues deletes queues, their related queues and the dead-letter queue of base, or none
// of them. queues is base itself, or its partitions. Once ctx has ended it deletes no more.
func DeleteQueues(ctx context.Context, s *link.Session, base string, queues []string, o DeleteOptions) error {
	names := make([][]string, len(queues))
	for i, queue := range queues {
		if exit, ok := o.Exits[queue]; ok {
			names[i] = []string{exit}
		}
		if names[i] = append(names[i], relatedQueues(queue)...); i == len(queues)-1 && !o.KeepDeadLetters && len(base) <= MaxQueueName {
			names[i] = append(names[i], DeadQueue(base))
		}
		err := ctx.Err()
		if err == nil && !o.Force {
			names[i], err = idleQueues(s, base, queue, names[i])
		}
		if err != nil {
			return err
		}
	}
	for i, queue := range queues {
		for _, name := range names[i] {
			if err := ctx.Err(); err != nil {
				return err
			} else if err := deleteQueue(s, base, name, o.Force); err != nil && !absent(err, name, queue) {
				return ExplainDown(err)
			}
		}
	}
	if o.KeepDeadLetters {
		return nil
	}
	return deleteDeadLetterParts(s, base)
}

func deleteQueue(s *link.Session, base, name string, force bool) error {
	return s.With(func(ch *amqp.Channel) (err error) {
		if !force { // again, since a quorum queue has no conditional delete
			err = checkIdle(ch, name, base)
		}
		if err == nil {
			_, err = ch.QueueDelete(name, false, false, false)
		}
		return err
	})
}

// deleteDeadLetterParts deletes what is left once the dead-letter queue of queue is gone.
func deleteDeadLetterParts(s *link.Session, queue string) error {
	if q, ok := ChangesQueue(DeadQueue(queue)); ok && s.SafeInShortError(q.Name) {
		_ = s.With(func(ch *amqp.Channel) error { // if this fails, it expires
			_, err := ch.QueueDelete(q.Name, false, false, false)
			return err
		})
	}
	if name := DeadExchange(queue); len(name) <= field.MaxName {
		if err := DeleteExchange(s, name, false); !errors.Is(err, ErrInUse) && link.Code(err) != amqp.AccessRefused {
			return err
		}
	}
	return nil
}

// relatedQueues lists queue and the queues named after it. They are in the order in which a
// message passes through them, so counting them in turn does not miss a message.
func relatedQueues(queue string) []string {
	if len(queue) > MaxQueueName { // ackq did not declare it
		return []string{queue}
	}
	var names []string
	for _, name := range DelayQueues(queue) {
		names = append(names, name)
	}
	return append(names, SuspectsQueue(&Queue{Name: queue}).Name, queue)
}

// idleQueues returns those of names that exist, or the reason not to delete one.
func idleQueues(s *link.Session, base, queue string, names []string) (existing []string, err error) {
	if !s.SafeInShortError(queue) {
		return nil, errors.New(unsafeNameText + "; see that the queues are empty, and set Force")
	}
	for _, name := range names {
		err := s.With(func(ch *amqp.Channel) error { return checkIdle(ch, name, base) })
		if err == nil && name == queue {
			err = checkNotStream(s, queue)
		}
		if err == nil {
			err = checkAvailable(s, name)
		}
		if err == nil {
			existing = append(existing, name)
		} else if !Missing(err) {
			return nil, err
		}
	}
	return existing, nil
}

// absent reports whether err shows that name is missing, or is a related queue that
// this user cannot have declared.
func absent(err error, name, queue string) bool {
	return Missing(err) || name != queue && link.Code(err) == amqp.AccessRefused
}

// checkIdle reports why name, which is queue or named after it, must not be deleted.
func checkIdle(ch *amqp.Channel, name, queue string) error {
	switch q, err := Count(ch, name); {
	case AccessRefused(err):
		return fmt.Errorf("cannot see whether it is empty, and Force is not set: %w", Explain(name, err))
	case err != nil:
		return ExplainDown(err)
	case q.Consumers > 0:
		return fmt.Errorf("%w: %q has consumers (%d); close them, or set Force", ErrInUse, q.Name, q.Consumers)
	case q.Messages > 0 && q.Name == DeadQueue(queue):
		return fmt.Errorf("%w: %q holds dead letters (%d); set KeepDeadLetters, or Force to lose them", ErrNotEmpty, q.Name, q.Messages)
	case q.Messages > 0:
		return fmt.Errorf("%w: %q holds messages (%d); consume them, or set Force to lose them", ErrNotEmpty, q.Name, q.Messages)
	}
	return nil
}

// checkNotStream returns an error for a stream, whose message count lags and whose readers
// are not counted. It requests a subscription that every type refuses with a different
// error: a stream because there is no prefetch count, and a queue because of the offset.
func checkNotStream(s *link.Session, queue string) error {
	err := s.With(func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-stream-offset": "next"})
		return err
	})
	switch reply, ok := link.Reply(err); {
	case err == nil, Missing(err), ok && strings.HasPrefix(reply.Reason, "PRECONDITION_FAILED - invalid arg"):
		return nil
	case ok && reply.Code == amqp.PreconditionFailed:
		return fmt.Errorf("%w: %q is a stream, which may hold messages that the broker has not counted; set Force to lose them", ErrNotEmpty, queue)
	}
	return fmt.Errorf("cannot tell whether it is a stream with messages; set Force to delete it anyway: %w", err)
}

// DeleteExchange deletes an exchange; unless forced, only if nothing is bound to it.
func DeleteExchange(s *link.Session, name string, force bool) error {
	err := s.With(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, !force, false) })
	if link.Code(err) == amqp.PreconditionFailed {
		return fmt.Errorf("%w: queues or exchanges are bound to it; delete them first, or set Force", ErrInUse)
	}
	return err
}
