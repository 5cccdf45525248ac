package dlx

import (
	"context"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// maxRemembered bounds the answers that a finder keeps, since the names come from headers.
const maxRemembered = 4 * partition.Max

// A finder tells partitions from plain queues, for one operation. The broker logs each name that
// it does not find, so a finder asks only about letters that look like those of a partition.
type finder struct {
	*Queue
	counts  map[string]int  // of partitions, by queue
	missing map[string]bool // by queue
}

func newFinder(q *Queue) *finder {
	return &finder{Queue: q, counts: map[string]int{}, missing: map[string]bool{}}
}

// wholeQueue returns the partitioned queue that a letter failed in, or else h.Queue.
func (f *finder) wholeQueue(ctx context.Context, h header.History) (string, error) {
	name, number, ok := partition.Split(h.Queue)
	if !ok || h.Stream != "" || name != f.source && name != h.Exchange || f.name == topology.DeadQueue(h.Queue) {
		return h.Queue, nil
	}
	count, err := f.count(ctx, name)
	if err != nil || number < count {
		return name, err
	}
	// It is a partition of an earlier count only if no queue has its name now.
	gone, err := f.isMissing(ctx, h.Queue)
	if gone && count == 0 { // the new count may not be declared yet
		gone, err = f.isMissing(ctx, name)
		gone = gone && h.Exchange == name
	}
	if gone {
		return name, err
	}
	return h.Queue, err
}

// route returns a letter and its origin as a replay sends them. whole is the result of wholeQueue.
func (f *finder) route(ctx context.Context, d *amqp.Delivery, origin header.History, whole string) (*amqp.Delivery, header.History, error) {
	from := origin.Queue
	if whole == from { // it failed in a plain queue, which partitions may have replaced
		if gone, err := f.isMissing(ctx, from); err != nil || !gone || origin.Stream != "" {
			return d, origin, err
		}
	}
	count, err := f.count(ctx, whole)
	if err != nil || count == 0 {
		origin.Queue = whole
		return d, origin, err
	}
	layout, key := partition.Layout{Name: whole, Count: count}, &origin.RoutingKey
	to := partition.Of(*key, count)
	if number, ok := layout.Number(from); ok && hasNoKey(d, origin, number) {
		if to, key = number%count, nil; to != number { // so that it still has no key if it fails again
			origin.RoutingKey = strconv.Itoa(to)
		}
	}
	origin.Queue = layout.QueueName(to)
	return header.Moved(d, from, origin.Queue, key), origin, nil
}

// hasNoKey reports whether the producer of a letter chose its partition, and gave no key.
func hasNoKey(d *amqp.Delivery, h header.History, number int) bool {
	_, hasKey := header.Key(d)
	return !hasKey && namesPartition(h, number)
}

func namesPartition(h header.History, number int) bool {
	return partition.IsRoutingKey(h.RoutingKey, number) || h.Exchange == "" && h.RoutingKey == h.Queue
}

// withKey replaces the routing key of a partition, which is what the broker records, with the publisher's key.
func withKey(d *amqp.Delivery, h header.History) header.History {
	name, number, ok := partition.Split(h.Queue)
	if ok && (h.Exchange == name || h.Exchange == "") && namesPartition(h, number) {
		if key, hasKey := header.Key(d); hasKey {
			h.RoutingKey = key
		}
	}
	return h
}

func (f *finder) count(ctx context.Context, name string) (int, error) {
	return remember(ctx, f.conn, f.counts, name, func(s *link.Session) (int, error) {
		n, err := partition.Count(s, name)
		if topology.AccessRefused(err) {
			f.conn.Log.Warn("cannot see whether a queue has partitions, so its letters count as those of plain queues", "queue", name, "error", err)
			return 0, nil
		}
		return n, err
	})
}

func (f *finder) isMissing(ctx context.Context, queue string) (bool, error) {
	return remember(ctx, f.conn, f.missing, queue, func(s *link.Session) (bool, error) {
		if missing := topology.QueueMissing(s, queue); missing || !s.Lost() {
			return missing, nil
		}
		return false, amqp.ErrClosed
	})
}

// remember asks the broker about name, unless known has the answer.
func remember[T any](ctx context.Context, conn *link.Conn, known map[string]T, name string, ask func(*link.Session) (T, error)) (T, error) {
	answer, ok := known[name]
	if ok {
		return answer, nil
	}
	answer, err := link.Lookup(ctx, conn.Consume, ask)
	if err != nil {
		return answer, fmt.Errorf("look for the partitions of %q: %w", name, err)
	}
	if len(known) == maxRemembered {
		clear(known)
	}
	known[name] = answer
	return answer, nil
}
