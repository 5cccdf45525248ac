package stream

import (
	"context"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// create is the first declaration of the layout. It checks the bindings first, since
// a stream is not removed after a failure: another process may have declared it too.
func (l *layout) create(ctx context.Context, conn *link.Conn) (err error) {
	l.missingAtOpen, err = link.Do(ctx, conn.Consume, func(s *link.Session) ([]int, error) {
		if l.declarer == nil {
			return l.ensureAll(s)
		}
		if err := l.checkBindings(s, conn); err != nil {
			return nil, err
		}
		made, err := l.ensureAll(s)
		if err == nil {
			topology.WarnIgnoredHeaders(s, conn.Log, l.name, l.template.Bindings)
		}
		return made, err
	})
	return err
}

// checkBindings reports a binding whose exchange is missing.
func (l *layout) checkBindings(s *link.Session, conn *link.Conn) error {
	bindings := l.template.Bindings
	err := topology.CheckSources(s, l.name, bindings, "")
	if err != nil && conn.RestoreSources(s, bindings) {
		err = topology.CheckSources(s, l.name, bindings, "")
	}
	return err
}

// restoreOnReconnect declares the layout again after every reconnect. A Conn forgets a plain
// stream as it does a queue, and a super stream as it does an exchange.
func (l *layout) restoreOnReconnect(ctx context.Context, conn *link.Conn) error {
	if l.declarer == nil {
		return nil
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
	return conn.Create(ctx, d, ensure)
}
