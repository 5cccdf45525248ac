package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// ErrNotFound means that a queue, a dead-letter queue or a stream does not exist.
var ErrNotFound = errors.New("broker: no such queue")

// ErrUnavailable means that a queue exists but the broker cannot reach it, most
// often because its node is down. Its messages may still be there. It is also the
// error of a stream that has no leader or replica for now, or whose plugin is out of reach.
var ErrUnavailable = topology.ErrUnavailable

// ErrNoPermission means that the user may not count a queue, which may exist or not.
// That needs configure permission on RabbitMQ 4.2.6 and 4.3.0, any one permission
// on later releases, and none on earlier ones.
var ErrNoPermission = topology.ErrNoPermission

// QueueInfo is the broker's count of a queue's messages and consumers.
type QueueInfo struct {
	// Ready counts the messages that wait. AMQP does not report those that are
	// delivered and not yet acked.
	Ready int

	// Consumers counts its subscriptions.
	Consumers int
}

// Inspect returns the counts of a queue, or [ErrNotFound], [ErrUnavailable] or
// [ErrNoPermission]. It declares nothing and reads no message. For a partitioned
// queue use [Conn.InspectPartitions].
//
// RabbitMQ counts 0 for a quorum queue that is down, and gives no error.
func (c *Conn) Inspect(ctx context.Context, queue string) (QueueInfo, error) {
	if queue == "" {
		return QueueInfo{}, errors.New("broker: Inspect needs the name of a queue")
	}
	if err := field.CheckText("the queue's name", queue); err != nil {
		return QueueInfo{}, fmt.Errorf("broker: %w", err)
	}
	info, err := link.Lookup(ctx, handle.Link(c).Consume, func(s *link.Session) (QueueInfo, error) {
		q, err := topology.CountOn(s, queue)
		return QueueInfo{Ready: q.Messages, Consumers: q.Consumers}, topology.ExplainLookup(s, queue, err)
	})
	if topology.Missing(err) {
		return QueueInfo{}, fmt.Errorf("%w: %q; check the name and the vhost", ErrNotFound, queue)
	} else if err != nil {
		return QueueInfo{}, fmt.Errorf("broker: inspect %q: %w", queue, err)
	}
	return info, nil
}
