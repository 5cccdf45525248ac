package queues

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/retry"
)

// searchAgainAfter is how often a queue's own delay queues are looked for, without the management API.
// They hold only retries under a second, unless a consumer cannot use the shared ones.
const searchAgainAfter = time.Hour

// A pollingCounter is a counter that remembers what is missing. Only one goroutine at a time may use it.
type pollingCounter struct {
	conn *broker.Conn
	round
	target target // the zero value until it is found

	failures map[string]*failure
	searches map[string]*search
}

// A search goes through the names that the delay queues of one queue can have.
type search struct {
	found   []retry.DelayQueue
	tried   int
	ended   time.Time
	refused error // the search ended early, for lack of a permission
}

func newPollingCounter(conn *broker.Conn) *pollingCounter {
	return &pollingCounter{conn: conn, failures: map[string]*failure{}, searches: map[string]*search{}}
}

// reset forgets all that it knows, since the name stands for something new.
func (c *pollingCounter) reset(t target) {
	c.target = t
	clear(c.failures)
	clear(c.searches)
}

func notFound(name string) error {
	return fmt.Errorf("%w: %q; check the name and the vhost", broker.ErrNotFound, name)
}

func (c *pollingCounter) queue(ctx context.Context, name string) (broker.QueueInfo, error) {
	f := c.failures[name]
	if f == nil {
		f = new(failure)
		c.failures[name] = f
	}
	listed := c.listing.hasQueue(name)
	switch {
	case !listed && !c.isWorkQueue(name) && !c.mayExist(ctx, name):
		return broker.QueueInfo{}, notFound(name)
	case !f.due(c.round, listed):
		return broker.QueueInfo{}, f.err
	}
	info, err := c.conn.Inspect(ctx, name)
	if ctx.Err() != nil {
		return info, err
	}
	c.record(ctx, f, name, err)
	return info, f.err
}

// record notes in f the result of a lookup of name.
func (c *pollingCounter) record(ctx context.Context, f *failure, name string, err error) {
	if link.Code(err) == amqp.InternalError && !c.isSafeToMiss(ctx, name) {
		*f = failure{notFound(name), time.Now(), closingPause}
	} else {
		f.record(err)
	}
}

// isWorkQueue reports whether name is the target itself, or one of its partitions.
func (c *pollingCounter) isWorkQueue(name string) bool {
	if c.target.kind == partitionedQueue {
		_, ok := partition.Layout{Name: c.target.name}.Number(name)
		return ok || c.target.plainToo && name == c.target.name
	}
	return c.target.kind == plainQueue && name == c.target.name
}

// mayExist reports whether to ask for a related queue that the listing, if there is one, does not have.
func (c *pollingCounter) mayExist(ctx context.Context, name string) bool {
	if c.listing != nil || len(name) > field.MaxName {
		return false
	}
	safe := c.isSafeToMiss(ctx, name)
	if f := c.failures[name]; !safe && name == topology.DeadQueue(c.target.name) {
		return f == nil || f.err == nil // it nearly always exists, so it is worth one try
	}
	return safe
}

// isSafeToMiss is false for a name at which the broker closes the connection, rather than say that it is missing.
func (c *pollingCounter) isSafeToMiss(ctx context.Context, name string) bool {
	safe, _ := lookup(ctx, c.conn, func(s *link.Session) (bool, error) { return s.SafeInShortError(name), nil })
	return safe
}

func (c *pollingCounter) partitions(ctx context.Context, name string) (broker.PartitionsInfo, error) {
	var info broker.PartitionsInfo
	if c.target.kind != partitionedQueue {
		return info, notFound(name)
	}
	exists := false
	for _, queue := range c.target.partitionQueues() {
		p := broker.PartitionInfo{Queue: queue, Backlog: -1}
		if p.QueueInfo, p.Err = c.queue(ctx, queue); ctx.Err() != nil {
			return info, ctx.Err()
		}
		info.Partitions, exists = append(info.Partitions, p), exists || !errors.Is(p.Err, broker.ErrNotFound)
	}
	if !exists {
		return info, notFound(name)
	}
	return info, nil
}

// retries leaves out the shared delay queues, which a Monitor counts for all its queues at once.
func (c *pollingCounter) retries(ctx context.Context, queue string) (all []retry.DelayQueue, _ error) {
	tiers, err := c.findTiers(ctx, queue)
	if err != nil {
		return nil, err
	}
	for _, tier := range tiers {
		info, err := c.queue(ctx, tier.Name)
		if errors.Is(err, broker.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		tier.Ready = info.Ready
		all = append(all, tier)
	}
	return all, nil
}

// findTiers returns the delay queues of queue that are known to exist. Without
// a listing it continues the search for them, as far as the round allows.
func (c *pollingCounter) findTiers(ctx context.Context, queue string) ([]retry.DelayQueue, error) {
	if c.listing != nil {
		return c.listing.tiers(queue), nil
	}
	s := c.searches[queue]
	if s == nil {
		s = new(search)
		c.searches[queue] = s
	}
	if !c.watched || time.Since(s.ended) < searchAgainAfter {
		return s.found, s.refused
	}
	s.refused = nil
	for _, tier := range possibleTiers(queue)[s.tried:] {
		if time.Now().After(c.searchUntil) {
			return s.found, nil
		}
		s.found = slices.DeleteFunc(s.found, func(known retry.DelayQueue) bool { return known == tier })
		_, err := c.queue(ctx, tier.Name)
		if delete(c.failures, tier.Name); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if errors.Is(err, broker.ErrNoPermission) {
			s.refused = err
			break
		} else if !errors.Is(err, broker.ErrNotFound) {
			s.found = append(s.found, tier)
		}
		s.tried++
	}
	s.tried, s.ended = 0, time.Now()
	return s.found, s.refused
}

func possibleTiers(queue string) (all []retry.DelayQueue) {
	for tier, name := range topology.DelayQueues(queue) {
		all = append(all, retry.DelayQueue{Name: name, Tier: tier})
	}
	return all
}
