package topology

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// CreateQueue is Queue for a user's first declaration. If the broker refuses q, it
// leaves nothing behind. It never deletes q, even if a binding is refused: another
// process may have declared it too, and would lose its messages from then on.
func (d *Declarer) CreateQueue(s *link.Session, q *Queue) (Found, error) {
	var own string
	if q.HasDeadLetterQueue {
		own = DeadExchange(q.Base())
	}
	if err := CheckSources(s, q.Name, q.Bindings, own); err != nil {
		return Found{}, err
	}
	create := d.useExistingQueue
	if !q.HasDeadLetterQueue || !s.SafeInShortError(q.Name) { // there is nothing to remove, or no way to tell what is new
		create = d.Queue
	} else if QueueMissing(s, q.Name) {
		create = d.newQueue
	}
	found, err := create(s, q)
	if err == nil {
		WarnIgnoredHeaders(s, d.Log, q.Name, q.Bindings)
	}
	return found, err
}

// useExistingQueue checks a queue that exists before it declares any related queue or exchange.
func (d *Declarer) useExistingQueue(s *link.Session, q *Queue) (Found, error) {
	found, differences, err := declareQueue(s, q)
	if err != nil {
		return Found{}, err
	}
	// A queue that may dead-letter to Q.dlx needs it before a binding brings more messages.
	needed := !found.Verified || found.Args[ArgDeadExchange] == DeadExchange(q.Base())
	if needed {
		err = d.DeadLetterQueue(s, q.Base())
	}
	if err == nil {
		err = BindQueue(s, q.Name, q.Bindings)
	}
	if err == nil && !needed {
		_, err = d.CreateDeadLetterQueue(s, q.Base())
	}
	if err == nil {
		d.warn(q.Name, differences)
	}
	return found, err
}

// newQueue creates the dead-letter exchange and queue, and then q. It removes the
// first two if q is refused.
func (d *Declarer) newQueue(s *link.Session, q *Queue) (Found, error) {
	removeDeadLetterQueue, err := d.CreateDeadLetterQueue(s, q.Base())
	if err != nil {
		return Found{}, err
	}
	// Two processes can be here at once: one creates the queue, and the other fails and removes
	// the dead-letter queue. Whichever finishes later declares the dead-letter queue again.
	found, differences, err := declareQueue(s, q)
	if err != nil {
		if QueueMissing(s, q.Name) {
			removeDeadLetterQueue()
		}
		if checkQueue(s, q.Name) == nil {
			_ = d.DeadLetterQueue(s, q.Base())
		}
		return Found{}, err
	}
	if err := d.DeadLetterQueue(s, q.Base()); err != nil {
		return Found{}, err
	}
	d.warn(q.Name, differences)
	return found, BindQueue(s, q.Name, q.Bindings)
}

// CreateDeadLetterQueue is DeadLetterQueue that leaves nothing behind if it fails. Otherwise it
// returns a function that removes what it created, if that is still unused.
func (d *Declarer) CreateDeadLetterQueue(s *link.Session, queue string) (remove func(), err error) {
	newQueue, newExchange := QueueMissing(s, DeadQueue(queue)), ExchangeMissing(s, DeadExchange(queue))
	remove = func() {
		if newQueue {
			removeIdleQueue(s, DeadQueue(queue))
		}
		if newExchange {
			removeUnusedExchange(s, DeadExchange(queue))
		}
	}
	if err := d.DeadLetterQueue(s, queue); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

// CreateExchange is Exchange for a user's first declaration. If it fails, it
// removes the exchange if it created it.
func (d *Declarer) CreateExchange(s *link.Session, x *Exchange) error {
	if err := CheckSources(s, x.Name, x.Bindings, x.Name); err != nil {
		return err
	}
	isNew := len(x.Bindings) > 0 && ExchangeMissing(s, x.Name) // only a binding can fail after it is created
	err := d.Exchange(s, x)
	if err == nil {
		WarnIgnoredHeaders(s, d.Log, x.Name, x.Bindings)
	} else if _, differs := parseDifference(err); isNew && !differs {
		removeUnusedExchange(s, x.Name)
	}
	return err
}

// removeIdleQueue counts first, since a quorum queue has no conditional delete.
func removeIdleQueue(s *link.Session, name string) {
	_ = s.With(func(ch *amqp.Channel) error {
		q, err := Count(ch, name)
		if err == nil && q.Messages == 0 && q.Consumers == 0 {
			_, err = ch.QueueDelete(name, false, false, false)
		}
		return err
	})
}

func removeUnusedExchange(s *link.Session, name string) {
	_ = s.With(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, true, false) })
}

// QueueDeclaration returns what restores q after a reconnect.
func (d *Declarer) QueueDeclaration(q Queue) link.Declaration {
	bindings := q.Bindings
	q.Bindings = nil
	return link.Declaration{
		Key: "queue " + q.Name, Queue: q.Name, Exclusive: q.Exclusive, Bindings: bindings,
		Apply: func(s *link.Session) error {
			_, err := d.Queue(s, &q)
			return err
		},
		Bind: func(s *link.Session, bindings []Binding) error { return BindQueue(s, q.Name, bindings) },
	}
}

// ExchangeKey returns the Key of an exchange's Declaration.
func ExchangeKey(name string) string { return "exchange " + name }

// ExchangeDeclaration returns what restores x after a reconnect.
func (d *Declarer) ExchangeDeclaration(x Exchange) link.Declaration {
	bindings := x.Bindings
	x.Bindings = nil
	alternate, _ := x.Args["alternate-exchange"].(string)
	return link.Declaration{
		Key: ExchangeKey(x.Name), Exchange: x.Name, Alternate: alternate, Bindings: bindings,
		Apply: func(s *link.Session) error { return d.Exchange(s, &x) },
		Bind:  func(s *link.Session, bindings []Binding) error { return BindExchange(s, x.Name, bindings) },
	}
}
