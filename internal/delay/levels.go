package delay

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const argAlternate = "alternate-exchange"

// Levels is what one connection has declared of the shared queues. It is safe for concurrent use.
type Levels struct {
	// AssumeTargets skips the check that a target exists. Set it before the first use.
	AssumeTargets bool

	conn         *link.Conn
	declarer     *topology.Declarer
	normal, high declaration // step 0 is the two ends, and step i+1 is level i
	counts       [numCountQueues]declaration
	schedulers   senderSet
}

// NewLevels returns the Levels of conn. It declares nothing until a message needs it.
func NewLevels(conn *link.Conn, declarer *topology.Declarer) *Levels {
	l := &Levels{conn: conn, declarer: declarer}
	for high, d := range map[bool]*declaration{false: &l.normal, true: &l.high} {
		d.init(conn)
		d.check = func(s *link.Session, steps int) error { return findLevels(s, steps-1, high) }
		d.step = func(s *link.Session, i int, again bool, missing func(string)) error {
			if i == 0 {
				return l.declareEnds(s)
			}
			if name := levelName(i-1, high); again && topology.QueueMissing(s, name) {
				missing(name)
			}
			return l.declareLevel(s, i-1, high)
		}
	}
	for i := range l.counts {
		l.initCountQueue(i)
	}
	return l
}

// Declare declares the levels for delays up to longest, for messages of normal priority.
func (l *Levels) Declare(ctx context.Context, longest time.Duration) error {
	fresh := NewLevels(l.conn, l.declarer) // what l has declared may have been deleted since
	_, err := fresh.normal.ensure(ctx, 1+newPath(longest).height(), nil)
	return explain(ctx, err)
}

func (l *Levels) chain(high bool) *declaration {
	if high {
		return &l.high
	}
	return &l.normal
}

// declareEnds begins with an exchange, so that a user with no permission leaves nothing behind.
//
// A message whose exit queue is gone would block the levels. So Out passes it on: a retry straight to
// its queue, and anything else to a dead-letter queue.
func (l *Levels) declareEnds(s *link.Session) error {
	for _, x := range []topology.Exchange{
		{Name: Entry, Kind: amqp.ExchangeDirect},
		{Name: DeadEnd, Kind: amqp.ExchangeDirect, Internal: true},
		withAlternate(Direct, topology.DeadExchange(Shared)),
		withAlternate(Out, Direct),
	} {
		if err := l.declarer.Exchange(s, &x); err != nil {
			return err
		}
	}
	return l.declarer.DeadLetterQueue(s, Shared)
}

func withAlternate(name, alternate string) topology.Exchange {
	return topology.Exchange{Name: name, Kind: amqp.ExchangeHeaders, Internal: true, Args: amqp.Table{argAlternate: alternate}}
}

// declareLevel declares a queue, and an exchange that passes what is not for that queue to the level below.
//
// If the queue is deleted, a retry skips it, and its consumer sends it back to wait. A scheduled message may have
// no such consumer. It also matches the binding to DeadEnd, so it stays in the level above until the queue is back.
func (l *Levels) declareLevel(s *link.Session, i int, high bool) error {
	q := Level(i, high)
	x := withAlternate(q.Name, levelName(i-1, high))
	x.Internal = false // a message that must keep its routing key starts here
	if err := l.declareBoth(s, &q, &x); err != nil {
		return err
	}
	return errors.Join(
		topology.BindExchange(s, DeadEnd, []topology.Binding{{Exchange: q.Name, Args: amqp.Table{waitHeader(i): true, keyHold: true}}}),
		topology.BindQueue(s, q.Name, []topology.Binding{
			{Exchange: q.Name, Args: amqp.Table{waitHeader(i): true}},
			{Exchange: Entry, Key: q.Name},
		}))
}

func (l *Levels) declareBoth(s *link.Session, q *topology.Queue, x *topology.Exchange) error {
	if _, err := l.declarer.Queue(s, q); err != nil {
		return err
	}
	return l.declarer.Exchange(s, x)
}

// findLevels returns the broker's error if a part of the lowest n levels is missing.
func findLevels(s *link.Session, n int, high bool) error {
	return s.With(func(ch *amqp.Channel) error {
		for i := -1; i < n; i++ {
			name := levelName(i, high)
			if err := ch.ExchangeDeclarePassive(name, amqp.ExchangeHeaders, true, false, false, false, nil); err != nil {
				return err
			} else if name == Out {
				name = topology.DeadQueue(Shared)
			}
			if _, err := ch.QueueDeclarePassive(name, false, false, false, false, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// ErrDenied means that the broker does not allow a queue or an exchange that a delay needs.
var ErrDenied = errors.New("the broker does not allow the shared delay queues")

// explain says what to do about an error of a declaration.
func explain(ctx context.Context, err error) error {
	switch code := link.Code(err); {
	case ctx.Err() != nil:
		return err
	case code == amqp.AccessRefused:
		return fmt.Errorf(`%w; give the user the permissions in docs/delays.md, such as all three on "^ackq\.delay\.": %w`, ErrDenied, err)
	case code == amqp.PreconditionFailed:
		return fmt.Errorf(`%w; run "ackq check": %w`, ErrDenied, err)
	}
	return err
}
