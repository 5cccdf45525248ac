package stream

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errHasMessages = errors.New("the stream has messages")

// created says what was missing before a layout was first declared.
type created struct{ streams, exchange bool }

// create is the first declaration of the layout. If it fails, it removes what it created.
func (l *layout) create(ctx context.Context, conn *link.Conn, seen census) (err error) {
	if l.declarer != nil {
		l.created, err = link.Do(ctx, conn.Consume, func(s *link.Session) (created, error) { return l.check(s, conn, seen) })
		if err != nil {
			return err
		}
	}
	l.made, err = link.Do(ctx, conn.Consume, func(s *link.Session) ([]int, error) {
		made, err := l.ensureAll(s)
		if err == nil && l.declarer != nil {
			topology.WarnIgnoredHeaders(s, conn.Log, l.name, l.template.Bindings)
		}
		return made, err
	})
	if err != nil {
		l.undo(ctx, conn)
	}
	return err
}

// check reports a binding that cannot be made, and finds out what is new. A
// partition that replaces a deleted one is not: the super stream needs it.
func (l *layout) check(s *link.Session, conn *link.Conn, seen census) (created, error) {
	bindings := l.template.Bindings
	err := topology.CheckSources(s, l.name, bindings, "")
	if err != nil && conn.RestoreSources(s, bindings) {
		err = topology.CheckSources(s, l.name, bindings, "")
	}
	if err != nil || len(seen.deleted) > 0 {
		return created{}, err
	}
	for i := range l.count() {
		if !topology.QueueMissing(s, l.stream(i)) {
			return created{}, nil
		}
	}
	return created{streams: true, exchange: l.partitions > 0 && topology.ExchangeMissing(s, l.name)}, nil
}

// undo removes what create made, unless a message has reached any of it.
func (l *layout) undo(ctx context.Context, conn *link.Conn) {
	if !l.created.streams || l.checkEmpty(ctx, conn) != nil {
		return
	}
	_, _ = link.Do(ctx, conn.Consume, func(s *link.Session) (struct{}, error) {
		for i := range l.count() {
			_ = s.With(func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(l.stream(i), false, false, false)
				return err
			})
			if l.partitions > 0 {
				_ = topology.DeleteExchange(s, markerName(l.name, i), true)
			}
		}
		if l.created.exchange {
			_ = topology.DeleteExchange(s, l.name, false)
		}
		return struct{}{}, nil
	})
}

func (l *layout) checkEmpty(ctx context.Context, conn *link.Conn) error {
	surveys, ctx := errgroup.WithContext(ctx)
	surveys.SetLimit(maxSurveys)
	for i := range l.count() {
		surveys.Go(func() error {
			seen, err := link.Do(ctx, conn.Consume, func(s *link.Session) (extent, error) { return survey(s, l.stream(i), "first") })
			if topology.Missing(err) {
				return nil
			} else if err == nil && max(seen.first, seen.last) >= 0 {
				return errHasMessages
			}
			return err
		})
	}
	return surveys.Wait()
}

// keep declares the layout again after every reconnect. A Conn forgets a plain
// stream as it does a queue, and a super stream as it does an exchange.
func (l *layout) keep(ctx context.Context, conn *link.Conn) error {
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
	return conn.Create(ctx, d, ensure)
}
