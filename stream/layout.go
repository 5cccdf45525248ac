package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

// A layout is a stream or a super stream as RabbitMQ's own tools lay it out.
type layout struct {
	name          string
	partitions    int      // 0 for a plain stream
	named         []string // the partitions, if they are not numbered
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
	l := &layout{name: name, template: template, log: handle.Link(conn).Log.With("stream", name)}
	if len(opts.BindingKeys) > 0 {
		return l, l.useNamed(ctx, handle.Link(conn), keyedNames(name, opts.BindingKeys))
	}
	if !noDeclare { // it would warn only of retention that nobody asked about
		l.declarer = &topology.Declarer{Log: quiet.New(slog.New(slog.DiscardHandler))}
	}
	consume := handle.Link(conn).Consume
	seen, err := link.Do(ctx, consume, func(s *link.Session) (partitionCount, error) { return l.discover(s, opts.Partitions) })
	if errors.As(err, new(unknownPartitionsError)) {
		var named []string
		if named, err = l.findNamed(ctx, handle.Link(conn), inspector, opts.Partitions, err); len(named) > 0 {
			return l, l.useNamed(ctx, handle.Link(conn), named)
		}
		seen = partitionCount{count: opts.Partitions}
	}
	if err != nil {
		return nil, err
	}
	l.partitions = seen.count
	for _, i := range seen.deleted {
		l.log.Warn("a partition was missing, so it is declared empty", "partition", l.streamName(i))
	}
	if l.partitions > 0 && len(template.Bindings) > 0 {
		return nil, fmt.Errorf("%q is a super stream, which takes no Options.Bindings", name)
	}
	return l, l.create(ctx, handle.Link(conn))
}

// count returns the number of streams.
func (l *layout) count() int { return max(l.partitions, 1) }

func (l *layout) streamName(partition int) string {
	switch {
	case l.partitions == 0:
		return l.name
	case l.named != nil:
		return l.named[partition]
	}
	return partitionName(l.name, partition)
}

func partitionName(name string, partition int) string { return name + "-" + strconv.Itoa(partition) }

// ensureAll makes partition 0 last, so that whoever sees it can count the rest.
func (l *layout) ensureAll(s *link.Session) (made []int, err error) {
	for i := l.count() - 1; i >= 0; i-- {
		if missing, err := l.ensure(s, i); err != nil {
			return nil, err
		} else if missing {
			made = append(made, i)
		}
	}
	return made, l.declareMarkers(s)
}

// ensure declares one partition, and reports whether it was missing.
func (l *layout) ensure(s *link.Session, partition int) (missing bool, err error) {
	name := l.streamName(partition)
	exists, err := queueExists(s, name)
	_, unbound := l.unbound.Load(partition)
	switch {
	case l.declarer == nil && topology.AccessRefused(err), topology.Down(err) && !unbound:
		return false, nil // whoever uses it will be told
	case err != nil:
		return false, err
	case l.named != nil && !exists:
		return true, l.missingNamedError(name)
	case l.declarer == nil && !exists:
		return true, fmt.Errorf("%w or stream: %q; check the name and the vhost, or have it declared first", broker.ErrNotFound, name)
	case l.declarer == nil:
		return false, nil
	case !exists:
		l.unbound.Store(partition, true)
	}
	if err = l.declare(s, partition); link.Code(err) == amqp.AccessRefused {
		err = fmt.Errorf("%w; grant the permission, or set NoDeclare", err)
	}
	return !exists, err
}

// declare makes a super stream's exchange only after one of its streams, since an
// exchange with none is taken for that of named partitions.
func (l *layout) declare(s *link.Session, partition int) error {
	q := l.template
	q.Name = l.streamName(partition)
	if l.partitions == 0 {
		_, err := l.declarer.Queue(s, &q)
		if err == nil {
			l.unbound.Delete(partition)
		}
		return err
	}
	exists, err := exchangeExists(s, l.name)
	if _, unbound := l.unbound.Load(partition); topology.AccessRefused(err) && !unbound {
		exists = true
	} else if err != nil {
		return err
	}
	if _, err := l.declarer.Queue(s, &q); err != nil {
		return err
	}
	if !exists {
		for i := range l.partitions {
			l.unbound.Store(i, true)
		}
		if err := l.declareExchange(s); err != nil {
			return err
		}
	}
	if _, unbound := l.unbound.Load(partition); !unbound {
		return nil
	}
	order := amqp.Table{"x-stream-partition-order": int64(partition)}
	err = topology.BindQueue(s, q.Name, []topology.Binding{{Exchange: l.name, Key: strconv.Itoa(partition), Args: order}})
	if err == nil {
		l.unbound.Delete(partition)
	}
	return err
}

func (l *layout) declareExchange(s *link.Session) error {
	return l.declarer.Exchange(s, &topology.Exchange{Name: l.name, Kind: amqp.ExchangeDirect, Args: amqp.Table{"x-super-stream": true}})
}
