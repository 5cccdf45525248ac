package queues

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/topology"
)

// ErrSharedName means that a name to retire stands for two queues, and the options do not say which.
var ErrSharedName = errors.New("a plain queue and a partitioned one have this name")

// findScope decides which queue is retired, and what must stay because it is another queue's.
func (r *retirement) findScope(ctx context.Context, name string) (err error) {
	switch r.target, err = findWhole(ctx, r.conn, name); {
	case errors.Is(err, broker.ErrNotFound): // the other parts may be there
	case errors.Is(err, broker.ErrUnavailable):
		if r.partitions, _ = r.conn.CountPartitions(ctx, name); r.partitions > 0 {
			r.kind, r.plainToo = partitionedQueue, true
		}
	case err != nil:
		return err
	case r.exclusive:
		return fmt.Errorf("%q is exclusive to a running worker; stop that, which deletes the queue, and then retire what is left", name)
	default:
		if owner, ok := findOwner(ctx, r.conn, name); ok {
			return fmt.Errorf("%q belongs to %q; retire that whole, or empty a dead-letter queue with 'ackq dlq purge'", name, owner)
		}
	}
	r.keepDead = strings.HasSuffix(name, ".originals") && !hasExchange(ctx, r.conn, topology.DeadExchange(name))
	return r.chooseQueue()
}

// chooseQueue applies the options Plain and Partitioned.
func (r *retirement) chooseQueue() error {
	switch o := r.opts; {
	case o.Plain && r.kind == streamGroup:
		return fmt.Errorf("%q is a stream's group; leave out --plain", r.name)
	case o.Plain && r.kind == partitionedQueue:
		r.target, r.otherStays = target{name: r.name}, true
	case o.Partitioned && r.kind != partitionedQueue:
		return fmt.Errorf("%w: %q has no partitions; check the name, or leave out --partitioned", broker.ErrNotFound, r.name)
	case o.Partitioned:
		r.otherStays = r.plainToo
	case r.plainToo:
		return fmt.Errorf("%w, so nothing was deleted; say which with 'ackq retire %s --plain' or 'ackq retire %s --partitioned'", ErrSharedName, r.name, r.name)
	}
	return nil
}
