package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A DelayQueue is one tier of a queue's retries, or its part of the shared delay queues.
type DelayQueue struct {
	Name  string        // such as "payments.retry.4s", or "payments.retry.high.4s" for priorities over 4; "ackq.delay" for the shared ones
	Tier  time.Duration // the longest delay that it holds
	Ready int           // retries whose delay is not over

	// Scheduled counts the messages from PublishAt that are not due yet. Only the shared delay queues have any.
	Scheduled int
}

// Inspect returns the delay queues that exist for queue, shortest tier first. It
// declares nothing, and does not check that queue itself exists. It fails with
// [broker.ErrNoPermission] or [broker.ErrUnavailable] rather than leave a tier out.
//
// If queue has used the shared delay queues, they come last, as one entry. Their counts are from notes that
// the senders write, which are not replicated, and leave out what is scheduled through an exchange.
//
// AMQP cannot list queues, so it asks for each of the 64 names, and RabbitMQ logs
// every one that is missing. It is for an operator, not for frequent polling.
//
// For a partitioned queue it does so for one partition after another. To inspect a single
// one, or while a plain queue has the same name, pass the partition's name, such as "orders-3".
func Inspect(ctx context.Context, conn *broker.Conn, queue string) ([]DelayQueue, error) {
	if conn == nil {
		return nil, errors.New("retry: conn is nil; get one from broker.Dial")
	}
	if len(queue) > topology.MaxQueueName { // no consumer takes such a name
		return nil, nil
	}
	queues, err := queuesOf(ctx, conn, queue)
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	var tiers []DelayQueue
	for _, owner := range queues {
		for tier, name := range topology.DelayQueues(owner) {
			tiers = append(tiers, DelayQueue{Name: name, Tier: tier})
		}
	}
	shared, err := inspectShared(ctx, conn, queues) // first, since a message passes through those first
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	exists := make([]bool, len(tiers))
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(8) // each takes several round trips
	for i := range tiers {
		asking.Go(func() error {
			info, err := conn.Inspect(ctx, tiers[i].Name)
			if errors.Is(err, broker.ErrNotFound) {
				return nil
			}
			tiers[i].Ready, exists[i] = info.Ready, true
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	var found []DelayQueue
	for i, q := range tiers {
		if exists[i] {
			found = append(found, q)
		}
	}
	return append(found, shared...), nil
}

// inspectShared returns one entry for all of queues, or none if they have not used the shared delay queues.
func inspectShared(ctx context.Context, conn *broker.Conn, queues []string) ([]DelayQueue, error) {
	waiting, err := link.Lookup(ctx, handle.Link(conn).Consume, func(s *link.Session) (map[string]*delay.Waiting, error) { return delay.Count(ctx, s, queues) })
	if len(waiting) == 0 {
		return nil, err
	}
	all := DelayQueue{Name: delay.Shared, Tier: topology.MaxDelay}
	for _, w := range waiting {
		all.Ready, all.Scheduled = all.Ready+w.Retries, all.Scheduled+w.Scheduled
	}
	return []DelayQueue{all}, nil
}
