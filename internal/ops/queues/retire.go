package queues

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

// RetireOptions are the options of [PlanRetire] and [Retire].
type RetireOptions struct {
	// Force deletes the queue in spite of obstacles.
	Force bool

	// Confirmed, if it is set, is the Plan.Messages that the user has agreed to lose.
	Confirmed *int

	// Plain or Partitioned says which queue is meant. One is needed while both have the name.
	// What the two share then stays: the dead letters, the originals and the pause.
	Plain, Partitioned bool

	// DeadLetterQueue is NAME.dlq by default. Letters in another one are an obstacle, but that queue is kept.
	DeadLetterQueue string
}

// ErrGrown means that a retire would lose more than [RetireOptions.Confirmed].
var ErrGrown = errors.New("more messages have arrived")

// Retire deletes a queue and all that was declared for it, and returns what that was. For STREAM@GROUP it
// deletes only what is the group's own. Unless forced, it deletes nothing if the Plan has an
// obstacle, and returns [Plan.Err]. After any other error, a second call deletes the rest.
//
// Messages in the shared delay queues cannot be deleted: see [Plan.DelayedNotice].
func Retire(ctx context.Context, conn *broker.Conn, name string, opts RetireOptions) (Plan, error) {
	r, err := newRetirement(ctx, conn, name, opts)
	if err != nil {
		return Plan{}, err
	}
	switch {
	case !opts.Force && r.plan.Err() != nil:
		err = r.plan.Err()
	case opts.Confirmed != nil && r.plan.Messages > *opts.Confirmed:
		err = fmt.Errorf("%w, so nothing was deleted: it has %d, and you confirmed %d; stop its publishers, and run this again", ErrGrown, r.plan.Messages, *opts.Confirmed)
	default:
		err = r.delete(ctx, opts.Force)
	}
	if err != nil {
		return r.plan, fmt.Errorf("retire %q: %w", name, err)
	}
	return r.plan, nil
}

func (r *retirement) delete(ctx context.Context, force bool) error {
	partitioned := r.kind == partitionedQueue
	opts := broker.DeleteQueueOptions{Force: force, KeepDeadLetters: r.keepDead, KeepPlain: r.otherStays && partitioned, KeepPartitions: r.otherStays && !partitioned}
	if err := r.conn.DeleteQueue(ctx, r.name, opts); err != nil {
		return err
	}
	for _, p := range r.plan.Parts {
		if err := r.deleteLeftover(ctx, p, force); err != nil {
			return fmt.Errorf("delete %q: %w", p.Name, err)
		}
	}
	if r.otherStays {
		return nil
	}
	return remote.Remove(ctx, handle.Link(r.conn), r.name) // last, so that a pause lasts until the queue is gone
}

// deleteLeftover deletes p if DeleteQueue does not know it, and otherwise sees whether DeleteQueue has kept it.
func (r *retirement) deleteLeftover(ctx context.Context, p Part, force bool) error {
	switch {
	case p.Kind == kindOriginals:
		return r.conn.DeleteQueue(ctx, p.Name, broker.DeleteQueueOptions{Force: force, KeepPartitions: true})
	case p.Kind == kindChanges, p.Kind == kindExit: // DeleteQueue misses an exit that has lost its exchange
		_, err := link.Do(ctx, handle.Link(r.conn).Consume, func(s *link.Session) (struct{}, error) {
			return struct{}{}, s.With(func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(p.Name, false, false, false)
				return err
			})
		})
		return topology.ExplainDown(err)
	case p.Kind == kindExchange && r.kind == streamGroup && strings.HasSuffix(p.Name, ".started"):
		return r.conn.DeleteExchange(ctx, p.Name, broker.DeleteExchangeOptions{})
	case p.Kind == kindExchange && r.count(ctx, &p) == nil:
		r.plan.Kept = append(r.plan.Kept, p.Name)
	case errors.Is(r.plan.Err(), broker.ErrInUse): // it was forced, so a worker may have declared it again
	case p.Name != delay.Shared && holdsMessages(p.Kind) && r.count(ctx, &p) == nil: // DeleteQueue skips what it may not delete
		return errors.New("it is still there; grant the user configure permission on that name, or stop what declares it, and repeat this")
	}
	return nil
}
