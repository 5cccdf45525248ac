package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
)

// A Binding routes from Exchange to the queue or exchange that lists it.
type Binding = link.Binding

// An Exchange is a durable exchange to declare.
type Exchange struct {
	Name, Kind           string
	AutoDelete, Internal bool
	Args                 amqp.Table
	Bindings             []Binding
}

// A Queue is a queue to declare.
type Queue struct {
	Name                           string
	Durable, Exclusive, AutoDelete bool
	Args                           amqp.Table
	Bindings                       []Binding

	// Required lists the arguments and flags that an existing queue must match.
	// Any other difference is a warning.
	Required []string

	// Optional lists the arguments that an existing queue may lack without a warning.
	Optional []string

	// HasDeadLetterQueue says that the queue dead-letters to DeadLetterTopology(Base()).
	HasDeadLetterQueue bool

	// Parent is the partitioned queue that this one is a partition of, if any.
	Parent string
}

// Base returns the name that users know q by, and that its dead-letter queue is named after.
func (q *Queue) Base() string { return cmp.Or(q.Parent, q.Name) }

// Found is what a declaration showed about the queue on the broker.
type Found struct {
	Queue

	// Verified says that the broker accepted exactly these flags and arguments.
	// A policy can still add to them, and before RabbitMQ 4.3 ArgAckTimeout is not compared.
	Verified bool
}

// SingleActive reports whether the queue is known to have a single active consumer.
func (q *Queue) SingleActive() bool { return q.Args[ArgSingleActive] == true }

// DeletedWhenUnused reports whether the queue is known to be deleted when it has no consumer.
func (q *Queue) DeletedWhenUnused() bool { return q.AutoDelete || q.Args[ArgExpires] != nil }

// Classic reports whether the queue is known to be a classic one.
func (q *Queue) Classic() bool { return q.Args[ArgType] == Classic }

// Stream reports whether the queue is known to be a stream.
func (q *Queue) Stream() bool { return q.Args[ArgType] == Stream }

// A Declarer declares topology, and warns once about each queue that exists
// with other arguments. Its methods block for as long as the Session lasts.
type Declarer struct {
	Log *quiet.Logger

	mu     sync.Mutex
	warned map[string]string // by queue
}

// Exchange declares x and its bindings.
func (*Declarer) Exchange(s *link.Session, x *Exchange) error {
	err := s.WithRetry(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(x.Name, x.Kind, true, x.AutoDelete, x.Internal, false, x.Args)
	})
	if _, differs := parseDifference(err); differs {
		return fmt.Errorf("declare exchange %q: it exists with other options, which cannot be changed; match them, or delete it: %w", x.Name, err)
	} else if err != nil {
		return fmt.Errorf("declare exchange %q: %w", x.Name, err)
	}
	return BindExchange(s, x.Name, x.Bindings)
}

// DeadLetterQueue declares the dead-letter exchange and queue of queue.
func (d *Declarer) DeadLetterQueue(s *link.Session, queue string) error {
	x, q := DeadLetterTopology(queue)
	if !s.IsASCII(queue) { // a queue of either kind may exist, and the broker could not report the difference
		delete(q.Args, ArgOverflow)
	}
	// An exchange of this name but another kind is the user's; it is used as it is.
	if err := d.Exchange(s, &x); err != nil && link.Code(err) != amqp.PreconditionFailed {
		return err
	}
	_, err := d.Queue(s, &q)
	return err
}

// Queue declares q, its bindings, and first its dead-letter exchange and queue. If it
// fails, what it has declared stays: see CreateQueue.
func (d *Declarer) Queue(s *link.Session, q *Queue) (Found, error) {
	if q.HasDeadLetterQueue {
		if err := d.DeadLetterQueue(s, q.Base()); err != nil {
			return Found{}, err
		}
	}
	found, differences, err := declareQueue(s, q)
	if err != nil {
		return Found{}, err
	}
	d.warn(q.Name, differences)
	return found, BindQueue(s, q.Name, q.Bindings)
}

// declareQueue declares q alone, or finds out how the existing queue differs.
func declareQueue(s *link.Session, q *Queue) (Found, []difference, error) {
	q = q.withTimeoutsFor(s)
	found, differences, err := reconcile(q, func(q *Queue) error {
		name, durable, autoDelete, exclusive, args := q.Name, q.Durable, q.AutoDelete, q.Exclusive, maps.Clone(q.Args) // reconcile goes on changing q
		return s.WithRetry(func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, durable, autoDelete, exclusive, false, args)
			return err
		})
	})
	if err != nil {
		err = fmt.Errorf("declare queue %q: %w", q.Name, ExplainDown(err))
	}
	differences = slices.DeleteFunc(differences, func(d difference) bool {
		return d.have == nil && !d.unknown && slices.Contains(q.Optional, d.name)
	})
	return found, differences, err
}

// Forget drops the record of the warnings about queue and its dead-letter queue.
func (d *Declarer) Forget(queue string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.warned, queue)
	delete(d.warned, DeadQueue(queue))
}

func (d *Declarer) warn(queue string, differences []difference) {
	if len(differences) == 0 {
		return
	}
	var what, risks []string
	for _, diff := range differences {
		what = append(what, diff.String())
		if risk := diff.risk(); !slices.Contains(risks, risk) {
			risks = append(risks, risk)
		}
	}
	text := strings.Join(what, "; ")
	d.mu.Lock()
	repeat := d.warned[queue] == text
	if d.warned == nil {
		d.warned = map[string]string{}
	}
	d.warned[queue] = text
	d.mu.Unlock()
	if !repeat {
		d.Log.With("name", queue).Warn("a queue exists with other arguments and is used as it is",
			"difference", text, "risk", strings.Join(risks, "; "))
	}
}
