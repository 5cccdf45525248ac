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
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

// A layout is a stream or a super stream as RabbitMQ's own tools lay it out.
type layout struct {
	name       string
	partitions int   // 0 for a plain stream
	made       []int // the partitions that were missing at first
	template   topology.Queue
	declarer   *topology.Declarer // nil with NoDeclare
	log        *quiet.Logger

	// unbound holds the partitions that may lack their binding. No other is bound
	// again: a binding that differs only in the width of its integer would be a
	// second one, and official clients would count the partition twice.
	unbound sync.Map
}

// openLayout checks the options against what exists, and declares what does not.
func openLayout(ctx context.Context, conn *broker.Conn, name string, opts Options, noDeclare bool) (*layout, error) {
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
	l := &layout{name: name, template: template, log: link.Of(conn).Log.With("stream", name)}
	if !noDeclare { // it would warn only of retention that nobody asked about
		l.declarer = &topology.Declarer{Log: quiet.New(slog.New(slog.DiscardHandler))}
	}
	consume := link.Of(conn).Consume
	seen, err := link.Do(ctx, consume, func(s *link.Session) (census, error) { return l.discover(s, opts.Partitions) })
	if err != nil {
		return nil, err
	}
	l.partitions = seen.partitions
	for _, i := range seen.deleted {
		l.log.Warn("a partition was missing, so it is declared empty", "partition", l.stream(i))
	}
	if l.partitions > 0 && len(template.Bindings) > 0 {
		return nil, fmt.Errorf("%q is a super stream, which takes no Options.Bindings", name)
	}
	return l, l.create(ctx, link.Of(conn))
}

// count returns the number of streams.
func (l *layout) count() int { return max(l.partitions, 1) }

func (l *layout) stream(partition int) string {
	if l.partitions == 0 {
		return l.name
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
	return made, l.mark(s)
}

// ensure declares one partition, and reports whether it was missing.
func (l *layout) ensure(s *link.Session, partition int) (missing bool, err error) {
	q := l.template
	q.Name = l.stream(partition)
	exists, err := queueExists(s, q.Name)
	switch {
	case l.declarer == nil && link.Code(err) == amqp.AccessRefused:
		return false, nil
	case err != nil:
		return false, err
	case l.declarer == nil && !exists:
		return true, fmt.Errorf("%w or stream: %q; check the name and the vhost, or have it declared first", broker.ErrNotFound, q.Name)
	case l.declarer == nil:
		return false, nil
	case !exists:
		l.unbound.Store(partition, true)
	}
	if l.partitions > 0 {
		if err := l.ensureExchange(s); err != nil {
			return !exists, err
		}
		if _, unbound := l.unbound.Load(partition); unbound {
			order := amqp.Table{"x-stream-partition-order": int64(partition)}
			q.Bindings = []topology.Binding{{Exchange: l.name, Key: strconv.Itoa(partition), Args: order}}
		}
	}
	if _, err = l.declarer.Queue(s, &q); err == nil && len(q.Bindings) > 0 {
		l.unbound.Delete(partition)
	}
	if link.Code(err) == amqp.AccessRefused {
		err = fmt.Errorf("%w; grant the permission, or set NoDeclare", err)
	}
	return !exists, err
}

func (l *layout) ensureExchange(s *link.Session) error {
	if exists, err := exchangeExists(s, l.name); exists || err != nil {
		return err
	}
	for i := range l.partitions {
		l.unbound.Store(i, true)
	}
	return l.declarer.Exchange(s, &topology.Exchange{Name: l.name, Kind: amqp.ExchangeDirect, Args: amqp.Table{"x-super-stream": true}})
}
