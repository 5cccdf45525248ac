package retry

import (
	"context"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
)

// queuesOf returns the queues that have delay queues of their own: the partitions of queue, or else itself.
func queuesOf(ctx context.Context, conn *broker.Conn, queue string) ([]string, error) {
	n, err := link.Lookup(ctx, handle.Link(conn).Consume, func(s *link.Session) (int, error) { return partition.CountUnlessPlain(s, queue) })
	if n == 0 {
		return []string{queue}, err
	}
	return partition.Layout{Name: queue, Count: n}.QueueNames(), err
}
