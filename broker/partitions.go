package broker

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// DeclarePartitions is [Conn.DeclareQueue] for a queue with that many partitions, each with
// these options. It declares them only now: publishers and consumers declare a missing one again.
//
// Use it where a publisher may start first and the options are not the default ones, or
// for users who may not declare. It fails if the queue has another number of partitions.
func (c *Conn) DeclarePartitions(ctx context.Context, name string, partitions int, opts QueueOptions) error {
	plain, err := topology.NewQueue(name, topology.Options[QueueType, Binding](opts))
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	q, err := partition.NewQueue(plain, partitions, "the number of partitions")
	if err == nil {
		_, err = link.Do(ctx, handle.Link(c).Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, q.Create(s, handle.Declarer(c)) })
	}
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	return nil
}
