package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

// A layout is the queues and exchange of a stream or super stream, named as RabbitMQ's own tools name them.
type layout struct {
	conn          *link.Conn
	name          string
	partitions    int      // 0 for a plain stream
	streams       []string // the name of each partition, or of the plain stream
	named         bool     // the partitions have names, not numbers
	missingAtOpen []int    // the partitions that were missing at first
	template      topology.Queue
	declarer      *topology.Declarer // nil with NoDeclare, and for named partitions
	log           *quiet.Logger

	// unbound holds the partitions that may lack their binding. No other is bound
	// again: a binding that differs only in the width of its integer would be a
	// second one, and official clients would count the partition twice.
	unbound sync.Map
}

// openLayout checks the options against what exists, and declares what does not.
// inspector may be nil.
func openLayout(ctx context.Context, conn *broker.Conn, name string, opts Options, noDeclare bool, inspector *chunks.Client) (*layout, error) {
	if name == "" {
		return nil, errors.New("the stream needs a name")
	}
	template, err := opts.template()
	if err = errors.Join(err, topology.CheckQueueName(name)); err != nil {
		return nil, err
	}
	if conn == nil {
		return nil, errNoConn
	}
	l := &layout{conn: handle.Link(conn), name: name, template: template, log: handle.Link(conn).Log.With("stream", name)}
	if len(opts.BindingKeys) > 0 {
		var names []string
		for _, key := range opts.BindingKeys {
			names = append(names, keyedName(name, key))
		}
		return l, l.useNamed(ctx, names)
	}
	if !noDeclare { // no log: it would warn only about retention that the user did not set
		l.declarer = &topology.Declarer{Log: quiet.New(slog.New(slog.DiscardHandler))}
	}
	seen, err := link.Do(ctx, l.conn.Consume, func(s *link.Session) (partitionCount, error) { return l.discover(s, opts.Partitions) })
	if errors.As(err, new(unknownPartitionsError)) {
		var named []string
		if named, err = l.findNamed(ctx, inspector, opts.Partitions, err); len(named) > 0 {
			return l, l.useNamed(ctx, named)
		}
		seen = partitionCount{count: opts.Partitions}
	}
	if err != nil {
		return nil, err
	}
	if l.partitions = seen.count; l.partitions == 0 {
		l.streams = []string{name}
	}
	for i := range l.partitions {
		l.streams = append(l.streams, partitionName(name, i))
	}
	for _, i := range seen.deleted {
		l.log.Warn("a partition was missing, so it is declared empty", "partition", l.streams[i])
	}
	if l.partitions > 0 && len(template.Bindings) > 0 {
		return nil, fmt.Errorf("%q is a super stream, which takes no Options.Bindings", name)
	}
	return l, l.create(ctx)
}

// exchange returns the one that routes to the partitions: for a plain stream, the default exchange.
func (l *layout) exchange() string {
	if l.partitions == 0 {
		return ""
	}
	return l.name
}

func partitionName(name string, partition int) string { return name + "-" + strconv.Itoa(partition) }
