package sendnow

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// places are the delay queues in which the retries of a call can be.
type places struct {
	levels []string // the highest first, since messages move down; some may be empty or missing
	tiers  []string
}

func find(ctx context.Context, conn *link.Conn, queues []string) (p places, err error) {
	if p.tiers, err = findTiers(ctx, conn, queues); err != nil {
		return p, err
	}
	waiting, err := link.Lookup(ctx, conn.Consume, func(s *link.Session) (map[string]*delay.Waiting, error) { return delay.Count(ctx, s, queues) })
	var longest time.Duration
	for _, w := range waiting {
		longest = max(longest, w.LongestRetry)
	}
	if longest > 0 {
		p.levels = delay.LevelsFor(longest)
	}
	return p, err
}

// findTiers returns the tiers of queues that hold messages. AMQP cannot list queues, so it asks for every name.
func findTiers(ctx context.Context, conn *link.Conn, queues []string) ([]string, error) {
	var names []string
	for _, queue := range queues {
		for _, name := range topology.DelayQueues(queue) {
			names = append(names, name)
		}
	}
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(8) // each takes several round trips
	for i, name := range names {
		asking.Go(func() error {
			n, err := link.Lookup(ctx, conn.Consume, func(s *link.Session) (int, error) { return tierLength(ctx, conn, s, name) })
			if n == 0 {
				names[i] = ""
			}
			return topology.Explain(name, err)
		})
	}
	err := asking.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// tierLength returns 0 for a tier that does not exist.
func tierLength(ctx context.Context, conn *link.Conn, s *link.Session, name string) (int, error) {
	var q amqp.Queue
	count := func(s *link.Session) (err error) {
		q, err = topology.CountOn(s, name)
		return err
	}
	var err error
	if s.SafeInShortError(name) {
		err = count(s)
	} else if err = conn.WithSeparateConnection(ctx, count); link.Code(err) == amqp.InternalError {
		return 0, nil // the broker fails to say that a queue with such a name is missing
	}
	if topology.Missing(err) {
		return 0, nil
	}
	return q.Messages, err
}
