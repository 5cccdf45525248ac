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
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// A kind is what a name stands for.
type kind int

const (
	plainQueue kind = iota
	partitionedQueue
	streamGroup
	bareStream // a stream or a super stream that is named without a group
)

// A target is what the broker has under a name.
type target struct {
	name       string
	kind       kind
	partitions int // of the queue or the stream; 0 also for a super stream with named partitions

	plainToo  bool // a plain queue has the name of this partitioned one, as in a migration
	exclusive bool // to another connection, so it cannot be counted
}

// queues returns the queues that hold its messages. For a stream's group that is the one which gets its replayed letters.
func (t target) queues() []string {
	if t.kind == partitionedQueue && !t.plainToo {
		return t.partitionQueues()
	}
	return append(t.partitionQueues(), t.name)
}

// partitionQueues returns nothing unless it is a partitioned queue.
func (t target) partitionQueues() []string {
	if t.kind != partitionedQueue {
		return nil
	}
	return partition.Layout{Name: t.name, Count: t.partitions}.QueueNames()
}

// splitGroup takes STREAM@GROUP apart. A group has no @ in it, but a stream may.
func splitGroup(name string) (stream, group string, ok bool) {
	stream, group = cutLast(name, "@")
	return stream, group, stream != "" && group != ""
}

// lookup runs f on the consuming socket.
func lookup[T any](ctx context.Context, conn *broker.Conn, f func(*link.Session) (T, error)) (T, error) {
	return link.Lookup(ctx, handle.Link(conn).Consume, f)
}

// findTarget asks the broker what name stands for.
// The error is that of [broker.Conn.Inspect]. The broker logs a few missing names for each call.
func findTarget(ctx context.Context, conn *broker.Conn, name string) (target, error) {
	if err := checkName(name); err != nil {
		return target{name: name}, fmt.Errorf("%w: %w", broker.ErrNotFound, err)
	}
	_, err := conn.Inspect(ctx, name)
	if link.Code(err) == amqp.ResourceLocked {
		return target{name: name, exclusive: true}, nil
	} else if err != nil && !notSeen(err) {
		return target{name: name}, err
	}
	return lookup(ctx, conn, func(s *link.Session) (target, error) {
		if stream, _, ok := splitGroup(name); ok {
			if n, ok := findStream(s, stream); ok || err != nil && looksLikeGroup(s, stream, name) {
				return target{name: name, kind: streamGroup, partitions: n}, nil
			}
		}
		switch n, countErr := partition.Count(s, name); {
		case countErr == nil && n > 0:
			return target{name: name, kind: partitionedQueue, partitions: n, plainToo: err == nil}, nil
		case countErr != nil && err != nil && !errors.Is(countErr, broker.ErrNoPermission):
			return target{name: name}, fmt.Errorf("count the partitions of %q: %w", name, countErr)
		}
		if n, ok := findStream(s, name); ok {
			return target{name: name, kind: bareStream, partitions: n}, nil
		}
		return target{name: name}, err
	})
}

// checkName refuses a line break. RabbitMQ drops it in some calls, so the name would stand for only a part of a queue.
func checkName(name string) error {
	if strings.ContainsAny(name, "\r\n") {
		return fmt.Errorf("the name %q has a line break; remove it", name)
	}
	return nil
}

// findStream reports whether name is a stream, or a super stream with numbered partitions.
func findStream(s *link.Session, name string) (partitions int, ok bool) {
	if isStream, exists := topology.IsStream(s, name); exists {
		return 0, isStream
	}
	for l := (partition.Layout{Name: name}); ; partitions++ {
		if isStream, _ := topology.IsStream(s, l.QueueName(partitions)); !isStream {
			return partitions, partitions > 0
		}
	}
}

// looksLikeGroup guesses from the dead-letter queue. It is for a stream that the user
// may not read, and for a super stream with named partitions, which AMQP cannot list.
func looksLikeGroup(s *link.Session, stream, withGroup string) bool {
	dead := topology.DeadQueue(withGroup)
	return s.SafeInShortError(dead) && topology.FindQueue(s, dead) == nil &&
		(topology.FindExchange(s, stream) == nil || topology.FindQueue(s, stream) == nil)
}

// findWhole is findTarget for a change to a whole queue. It refuses a name that stands for something else.
func findWhole(ctx context.Context, conn *broker.Conn, name string) (target, error) {
	if err := checkName(name); err != nil {
		return target{}, err
	} else if strings.HasPrefix(name+".", delay.Shared+".") {
		return target{}, fmt.Errorf("%q belongs to the delay queues that all queues share; name a work queue", name)
	}
	t, err := findTarget(ctx, conn, name)
	if err != nil {
		return t, err
	} else if t.kind == bareStream {
		return t, fmt.Errorf("%q is a stream; %s", name, nameAGroup(name))
	}
	if whole, i, ok := partition.Split(name); ok && t.kind == plainQueue {
		if n, _ := conn.CountPartitions(ctx, whole); i < n {
			return t, fmt.Errorf("%q is one of the %d partitions of %q; name the whole queue", name, n, whole)
		}
	}
	return t, nil
}

// findSteered is findWhole for a call to the workers. It also refuses a part of another queue, unless that part has workers.
func findSteered(ctx context.Context, conn *broker.Conn, name string) (target, error) {
	t, err := findWhole(ctx, conn, name)
	if err != nil {
		return t, err
	}
	owner, ok := findOwner(ctx, conn, name)
	switch {
	case !ok || countConsumers(ctx, conn, t) > 0 || hasExchange(ctx, conn, topology.ControlOf(name).Workers):
		return t, nil
	case name == topology.DeadQueue(owner):
		return t, fmt.Errorf("%q holds the dead letters of %q, and has no workers; name that queue, or send its letters back with 'ackq dlq replay %s'", name, owner, owner)
	}
	return t, fmt.Errorf("%q belongs to %q, and has no workers; name that queue", name, owner)
}

// findOwner returns the queue that name was declared for, if that exists.
func findOwner(ctx context.Context, conn *broker.Conn, name string) (owner string, ok bool) {
	if owner = ownerOf(name); owner == name || owner == "" {
		return "", false
	}
	t, err := findTarget(ctx, conn, owner)
	return owner, err == nil && t.kind != bareStream
}

func hasExchange(ctx context.Context, conn *broker.Conn, name string) bool {
	exists, _ := lookup(ctx, conn, func(s *link.Session) (bool, error) {
		return s.SafeInShortError(name) && topology.FindExchange(s, name) == nil, nil
	})
	return exists
}

func nameAGroup(stream string) string {
	return fmt.Sprintf("name one of its groups as %q, or its readers with no group as %q", stream+"@GROUP", stream+"@ungrouped")
}
