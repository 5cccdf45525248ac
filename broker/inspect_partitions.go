package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/group"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// PartitionsInfo describes a partitioned queue, and the processes that share it.
type PartitionsInfo struct {
	// Partitions has an entry for every partition, in order. So its length is the count.
	Partitions []PartitionInfo

	// Members names the processes, as [health.Group] does. They choose these names themselves.
	Members []string

	// OwnersErr is why the members could not be heard, or nil. No partition has an Owner then.
	OwnersErr error
}

// PartitionInfo describes one partition.
type PartitionInfo struct {
	// Queue is the partition's own name, such as "orders-3".
	Queue string

	// QueueInfo is the broker's count. It is zero if Err is set, which is the error of [Conn.Inspect].
	QueueInfo
	Err error

	// Owner is the member that has it. It is empty if none is known to.
	Owner string

	// Backlog is the owner's count, which includes the messages that it has not acked. It is
	// a few seconds old, and -1 if it is not known.
	Backlog int
}

// CountPartitions returns how many partitions the queue of that name has, or 0 if it has none or does
// not exist. It declares nothing. RabbitMQ logs one missing name for each call, so do not poll with it.
func (c *Conn) CountPartitions(ctx context.Context, name string) (int, error) {
	if name == "" {
		return 0, errors.New("broker: the name of the partitioned queue is empty")
	}
	if err := field.CheckText("the queue's name", name); err != nil {
		return 0, fmt.Errorf("broker: %w", err)
	}
	n, err := link.Lookup(ctx, handle.Link(c).Consume, func(s *link.Session) (int, error) { return partition.Count(s, name) })
	if err != nil {
		return 0, fmt.Errorf("broker: count the partitions of %q: %w", name, err)
	}
	return n, nil
}

// InspectPartitions is [Conn.Inspect] for a partitioned queue. It returns [ErrNotFound] for any other.
//
// To learn the owners it listens to the members, without becoming one. That takes up to a second, or a
// few if one has just died. It needs read permission on Q.members, and all three on Q.member.<id>.
func (c *Conn) InspectPartitions(ctx context.Context, name string) (PartitionsInfo, error) {
	n, err := c.CountPartitions(ctx, name)
	if err != nil {
		return PartitionsInfo{}, err
	} else if n == 0 {
		return PartitionsInfo{}, fmt.Errorf("%w: %q with partitions; check the name and the vhost", ErrNotFound, name)
	}
	heard, err := link.Lookup(ctx, handle.Link(c).Consume, func(s *link.Session) (health.Group, error) { return group.Observe(ctx, s, name, n) })
	info := PartitionsInfo{Members: heard.Members}
	if topology.AccessRefused(err) {
		err = fmt.Errorf("%w; grant read permission on %q, and configure, write and read on %q: %w", ErrNoPermission, name+".members", name+".member.*", err)
	}
	if err != nil {
		info.OwnersErr = fmt.Errorf("broker: listen to the members of %q: %w", name, err)
	}
	for i, queue := range (partition.Layout{Name: name, Count: n}).QueueNames() {
		p := PartitionInfo{Queue: queue, Backlog: -1}
		p.QueueInfo, p.Err = c.Inspect(ctx, queue)
		if p.Err != nil && !errors.Is(p.Err, ErrNotFound) && !errors.Is(p.Err, ErrUnavailable) && !errors.Is(p.Err, ErrNoPermission) {
			return PartitionsInfo{}, p.Err
		}
		if info.OwnersErr == nil {
			p.Owner, p.Backlog = heard.Partitions[i].Owner, heard.Partitions[i].Backlog
		}
		info.Partitions = append(info.Partitions, p)
	}
	return info, nil
}
