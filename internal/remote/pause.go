package remote

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errNoName = errors.New("the name is empty; name a queue, or STREAM@GROUP")

// SetPaused pauses or resumes the workers of a queue, or of STREAM@GROUP, that have remote control on.
// They notice within about a second. It publishes nothing, so it works during a memory alarm.
func SetPaused(ctx context.Context, conn *link.Conn, name string, paused bool) error {
	return change(ctx, conn, name, func(s *link.Session, c topology.Control) error {
		if err := checkVhost(s, c); err != nil {
			return err
		} else if !paused {
			return deleteExchange(s, c.Paused)
		}
		err := s.With(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(c.Paused, amqp.ExchangeFanout, true, false, true, false, nil)
		})
		if err != nil {
			return err
		}
		return deleteExchange(s, c.Running) // second: see pauseWatch
	})
}

// Remove deletes all that remote control has declared for name, and so ends its pause.
// A missing permission is an error only if that leaves a pause behind.
func Remove(ctx context.Context, conn *link.Conn, name string) error {
	return change(ctx, conn, name, func(s *link.Session, c topology.Control) error {
		err := c.Delete(s)
		if topology.AccessRefused(err) && topology.FindExchange(s, c.Paused) != nil {
			return nil
		}
		return err
	})
}

func change(ctx context.Context, conn *link.Conn, name string, f func(*link.Session, topology.Control) error) error {
	if name == "" {
		return errNoName
	}
	c := topology.ControlOf(name)
	_, err := link.Do(ctx, conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, f(s, c) })
	return explain(c, err)
}

func deleteExchange(s *link.Session, name string) error {
	return topology.DeleteExchange(s, name, true)
}

// checkVhost refuses a vhost whose name makes the broker close the connection when an exchange is missing.
func checkVhost(s *link.Session, c topology.Control) error {
	if s.SafeInShortError(c.Running) {
		return nil
	}
	return fmt.Errorf("remote control cannot work in vhost %q, since this RabbitMQ fails on errors that quote its name; use a vhost with an ASCII name", s.Vhost())
}

// explain adds the fix to a refusal.
func explain(c topology.Control, err error) error {
	if !topology.AccessRefused(err) {
		return err
	}
	return fmt.Errorf("remote control needs configure, write and read permission on the names that begin with %q; grant them: %w", c.Prefix, err)
}

// A sighting is what a pauseWatch saw last.
type sighting int

const (
	sawNothing sighting = iota
	sawPause            // the Paused exchange exists
	sawNoPause          // it is missing
	sawRunning          // it was missing while the Running exchange existed
)

// markers is what a pauseWatch does on the broker.
type markers interface {
	exists(exchange string) (bool, error)
	declareRunning() error
	deleteRunning() error
}

// A pauseWatch finds out, again and again, whether a queue is paused.
//
// The Paused exchange is the truth. But the broker logs each question about a missing exchange, so
// while there is no pause the watch asks about the Running one. No pause is missed: SetPaused declares
// Paused and then deletes Running, and a watch declares Running and then looks for Paused.
type pauseWatch struct {
	names topology.Control
	last  sighting
}

// steady reports that the next look makes the broker log nothing, unless there has been a change.
func (w *pauseWatch) steady() bool { return w.last == sawPause || w.last == sawRunning }

// look reports whether the queue is paused. The first look declares nothing.
func (w *pauseWatch) look(m markers) (paused bool, err error) {
	ifNotPaused := sawNoPause
	var declareErr error
	switch w.last {
	case sawRunning:
		if running, err := m.exists(w.names.Running); running || err != nil {
			return false, err
		}
	case sawNoPause:
		declareErr, ifNotPaused = m.declareRunning(), sawRunning
	case sawNothing, sawPause:
	}
	switch paused, err = m.exists(w.names.Paused); {
	case err != nil:
		return false, err
	case paused:
		if w.last != sawPause { // this watch may have declared it too late, or SetPaused was interrupted
			if err := m.deleteRunning(); err != nil && !topology.AccessRefused(err) {
				return false, err
			}
		}
		w.last = sawPause
	case declareErr != nil:
		return false, declareErr
	default:
		w.last = ifNotPaused
	}
	return paused, nil
}
