package stream

import (
	"context"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// create is the first declaration of the layout. It first checks that the exchanges of the bindings
// exist, since a stream is not removed after a failure: another process may have declared it too.
func (l *layout) create(ctx context.Context) (err error) {
	bindings := l.template.Bindings
	l.missingAtOpen, err = link.Do(ctx, l.conn.Consume, func(s *link.Session) ([]int, error) {
		if l.declarer == nil {
			return l.ensureAll(s)
		}
		err := topology.CheckSources(s, l.name, bindings, "")
		if err != nil && l.conn.RestoreSources(s, bindings) {
			err = topology.CheckSources(s, l.name, bindings, "")
		}
		if err != nil {
			return nil, err
		}
		missing, err := l.ensureAll(s)
		if err == nil {
			topology.WarnIgnoredHeaders(s, l.conn.Log, l.name, bindings)
		}
		return missing, err
	})
	return err
}

// declareLayout is openLayout that also declares the layout again after every reconnect.
// A Conn forgets a plain stream as it does a queue, and a super stream as it does an exchange.
func declareLayout(ctx context.Context, conn *broker.Conn, name string, opts Options, noDeclare bool) (*layout, error) {
	l, err := openLayout(ctx, conn, name, opts, noDeclare, nil)
	if err != nil || l.declarer == nil {
		return l, err
	}
	ensure := func(s *link.Session) error {
		_, err := l.ensureAll(s)
		return err
	}
	d := link.Declaration{Key: "super stream " + l.name, Exchange: l.name, Apply: ensure}
	if l.partitions == 0 {
		q := l.template
		q.Name = l.name
		d = l.declarer.QueueDeclaration(q)
	}
	return l, l.conn.Create(ctx, d, ensure)
}

// ensureAll declares every partition, and returns those that were missing.
// Partition 0 is last, so that a process that sees it can count the rest.
func (l *layout) ensureAll(s *link.Session) (created []int, err error) {
	for i := len(l.streams) - 1; i >= 0; i-- {
		if missing, err := l.ensure(s, i); err != nil {
			return nil, err
		} else if missing {
			created = append(created, i)
		}
	}
	return created, l.declareMarkers(s)
}

// ensure declares one partition, and reports whether it was missing.
func (l *layout) ensure(s *link.Session, partition int) (missing bool, err error) {
	name := l.streams[partition]
	exists, err := queueExists(s, name)
	_, unbound := l.unbound.Load(partition)
	switch {
	case l.declarer == nil && topology.AccessRefused(err), topology.Down(err) && !unbound:
		return false, nil // a later subscribe or publish reports the error
	case err != nil:
		return false, err
	case l.named && !exists:
		return true, fmt.Errorf("%w or stream: %q, a named partition of %q, which ackq does not declare; "+
			"check Options.BindingKeys and the vhost, or make it with rabbitmq-streams add_super_stream", broker.ErrNotFound, name, l.name)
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

// declare declares and binds one partition. It declares a super stream's exchange only after one of
// its streams, since an exchange with no stream looks like a super stream with named partitions.
func (l *layout) declare(s *link.Session, partition int) error {
	q := l.template
	q.Name = l.streams[partition]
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

// declareMarkers declares the markers, that of partition 0 last. Each is auto-delete and the
// source of a binding to the super stream's exchange, so it is deleted with that exchange.
// It is no error if the user may not declare them.
func (l *layout) declareMarkers(s *link.Session) error {
	if l.declarer == nil {
		return nil
	}
	for i := l.partitions - 1; i >= 0; i-- {
		marker := topology.Exchange{Name: markerName(l.name, i), Kind: amqp.ExchangeFanout, AutoDelete: true, Internal: true}
		err := l.declarer.Exchange(s, &marker)
		if err == nil {
			if err = s.With(func(ch *amqp.Channel) error { return ch.ExchangeBind(l.name, "", marker.Name, false, nil) }); link.Code(err) == amqp.AccessRefused {
				_ = s.With(func(ch *amqp.Channel) error { return ch.ExchangeDelete(marker.Name, true, false) }) // or it would never be deleted
			}
		}
		if link.Code(err) == amqp.AccessRefused {
			l.log.Info("cannot mark the partitions, so a deleted last one may go unnoticed; grant the permission, or set Options.Partitions", "error", err)
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
