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
	_, err := l.normal.ensure(ctx, 1+newPath(longest, longest).height(), func(string) {})
	return explain(ctx, err)
}

func (l *Levels) chain(high bool) *declaration {
	if high {
		return &l.high
	}
	return &l.normal
}

// declareEnds begins with an exchange, so that a user with no permission leaves nothing behind.
func (l *Levels) declareEnds(s *link.Session) error {
	err := l.declarer.Exchange(s, &topology.Exchange{Name: Entry, Kind: amqp.ExchangeHeaders, Internal: true})
	if err == nil { // for a message whose exit queue is gone, which would block the levels
		err = l.declarer.DeadLetterQueue(s, Shared)
	}
	if err != nil {
		return err
	}
	return l.declarer.Exchange(s, &topology.Exchange{
		Name: Out, Kind: amqp.ExchangeHeaders, Internal: true, Args: amqp.Table{argAlternate: topology.DeadExchange(Shared)},
	})
}

// declareLevel makes the level's exchange auto-delete, so that it goes with its queue. Messages from
// above then wait until both are back. Otherwise they would skip the level, and be early.
func (l *Levels) declareLevel(s *link.Session, i int, high bool) error {
	q := Level(i, high)
	return l.declareWithExchange(s, &q, true, levelName(i-1, high), []topology.Binding{
		{Exchange: q.Name, Args: amqp.Table{waitHeader(i): true}},
		{Exchange: Entry, Args: amqp.Table{keyFirst: q.Name}},
	})
}

// declareWithExchange declares q, and then an auto-delete headers exchange of the same name.
func (l *Levels) declareWithExchange(s *link.Session, q *topology.Queue, internal bool, alternate string, bindings []topology.Binding) error {
	if _, err := l.declarer.Queue(s, q); err != nil {
		return err
	}
	x := topology.Exchange{Name: q.Name, Kind: amqp.ExchangeHeaders, AutoDelete: true, Internal: internal, Args: amqp.Table{argAlternate: alternate}}
	if err := l.declarer.Exchange(s, &x); err != nil {
		return err
	}
	return topology.BindQueue(s, q.Name, bindings)
}

// findLevels returns the broker's error if a part of the lowest n levels is missing.
func findLevels(s *link.Session, n int, high bool) error {
	return s.With(func(ch *amqp.Channel) error {
		for i := -1; i < n; i++ {
			if err := ch.ExchangeDeclarePassive(levelName(i, high), amqp.ExchangeHeaders, true, false, false, false, nil); err != nil {
				return err
			}
		}
		_, err := ch.QueueDeclarePassive(topology.DeadQueue(Shared), false, false, false, false, nil)
		return err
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
