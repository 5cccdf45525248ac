package transact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/publisher"
)

// countHeader holds Outgoing.Partitions in a row, and is never sent. A relay that knows no partitions would ignore
// a new field, and route by the bare key. It refuses a header with this prefix, and so sets the row aside.
const countHeader = "ackq-partitions"

func (out *Outgoing) layout() partition.Layout {
	return partition.Layout{Name: out.Exchange, Count: out.Partitions}
}

func (out *Outgoing) checkPartitions() error {
	if out.Exchange == "" {
		return errors.New("Outgoing.Partitions needs Exchange; set it to the name of the consumers' queue, and RoutingKey to the key")
	}
	return out.layout().Check("Outgoing.Partitions")
}

// storeCount changes out, whose headers are those from prepare, to the form of its row.
func (out *Outgoing) storeCount() {
	if out.Partitions != 0 {
		maps.DeleteFunc(out.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, "ackq-") })
		out.Headers[countHeader], out.Key = int64(out.Partitions), cmp.Or(out.Key, out.RoutingKey)
	}
}

// restoreCount undoes storeCount. A damaged header stays, so that the row is refused.
func (out *Outgoing) restoreCount() {
	if n, _ := out.Headers[countHeader].(int64); n >= 1 && n <= partition.Max {
		out.Partitions = int(n)
		if delete(out.Headers, countHeader); len(out.Headers) == 0 {
			out.Headers = nil
		}
	}
}

// counts remembers the queues that have another number of partitions than their rows say.
type counts struct {
	present sync.Map           // an int, by the partition.Layout of the rows
	lookups singleflight.Group // by queue
}

// publishToPartition sends item to the partition of its key. The routing key includes the count, so with
// an old count it reaches no queue, and can be sent again with the present one.
func (r *relay) publishToPartition(ctx context.Context, item *pipe.Item, stored partition.Layout) error {
	tried, key, message := stored, item.Key, item.Message // the Pipe clears it
	if n, ok := r.counts.present.Load(stored); ok {
		tried.Count, _ = n.(int)
	}
	item.Key = tried.Route(key)
	unroutable := r.pipe.Publish(ctx, item)
	if !errors.Is(unroutable, publisher.ErrUnroutable) {
		return unroutable
	}
	present, err := r.findLayout(ctx, stored.Name)
	switch {
	case err != nil:
		return fmt.Errorf("%w; its count of partitions may have changed: %w", unroutable, err)
	case present.Count == 0:
		return fmt.Errorf("%w; %q has no partitions: start a consumer, which declares them", unroutable, stored.Name)
	case present == tried:
		return fmt.Errorf("%w; partition %q is missing: start a consumer, which declares it", unroutable, tried.QueueName(partition.Of(key, tried.Count)))
	}
	if before, _ := r.counts.present.Swap(stored, present.Count); before != present.Count && present != stored {
		r.log.Warn("a queue has another count than Outgoing.Partitions, so the relay uses that", "queue", stored.Name, "partitions", present.Count, "enqueued", stored.Count)
	}
	return r.pipe.Publish(ctx, &pipe.Item{Exchange: present.Name, Key: present.Route(key), Mandatory: true, Message: message})
}

func (r *relay) findLayout(ctx context.Context, name string) (partition.Layout, error) {
	found, err, _ := r.counts.lookups.Do(name, func() (any, error) {
		return link.Lookup(ctx, r.conn.Consume, func(s *link.Session) (int, error) { return partition.Count(s, name) })
	})
	n, _ := found.(int)
	return partition.Layout{Name: name, Count: n}, err
}
