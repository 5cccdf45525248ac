package partition

import (
	"errors"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Two exchanges, which route nothing, record the count. Q.partitions has Q.partitions.N as its
// alternate exchange. The broker compares that argument, so of two declarations with different
// counts only the first succeeds. The second exchange shows N to a user who may not declare.

// Markers returns the names of those two exchanges.
func (l Layout) Markers() (partitioned, count string) {
	return l.Name + ".partitions", l.Name + ".partitions." + strconv.Itoa(l.Count)
}

// A CountError says that a queue has another number of partitions. Want is 0 for a caller that expects none.
type CountError struct {
	Name       string
	Have, Want int
}

func (e *CountError) Error() string {
	return fmt.Sprintf("%q has %d partitions, not %d; set Partitions to %d, or follow \"Changing the count\" in docs/partitions.md", e.Name, e.Have, e.Want, e.Have)
}

// Count returns how many partitions the queue of that name has, or 0 if it is not partitioned. It declares nothing.
func Count(s *link.Session, name string) (int, error) {
	n, err := findCount(s, name)
	if errors.Is(err, errNoCount) { // another process may have been between its two declarations when its count was tried
		return findCount(s, name)
	}
	return n, err
}

var errNoCount = errors.New("start a consumer, which declares it again")

func findCount(s *link.Session, name string) (int, error) {
	l := Layout{Name: name}
	partitioned, _ := l.Markers()
	if len(name) > maxName || !s.SafeInShortError(partitioned) {
		return 0, nil
	} else if err := topology.FindExchange(s, partitioned); topology.Missing(err) {
		return 0, nil
	} else if err != nil {
		return 0, topology.Explain(partitioned, err)
	}
	// The broker logs each name that it does not find. So a number with no queue is tried as the count first.
	for tried, n := 0, 1; n <= Max; n++ {
		if topology.FindQueue(s, l.QueueName(n)) == nil && n < Max {
			continue
		}
		for l.Count = n; l.Count > tried; l.Count-- { // another queue may be named as the next partition would be
			_, count := l.Markers()
			if err := topology.FindExchange(s, count); !topology.Missing(err) {
				return l.Count, topology.Explain(count, err)
			}
		}
		tried = n
	}
	return 0, fmt.Errorf("exchange %q exists, but none of %q records the count; %w", partitioned, partitioned+".N", errNoCount)
}

// Find reports whether the queue exists with this count, or returns a *CountError. It declares nothing.
func (l Layout) Find(s *link.Session) (exists bool, _ error) {
	_, count := l.Markers()
	if err := l.checkText(s); err != nil {
		return false, err
	} else if err := topology.FindExchange(s, count); !topology.Missing(err) {
		return err == nil, topology.Explain(count, err)
	}
	have, err := Count(s, l.Name)
	if err == nil && have != 0 && have != l.Count {
		err = &CountError{l.Name, have, l.Count}
	}
	return have == l.Count, err
}

// checkText refuses a name whose count cannot be looked up. See link.Session.SafeInShortError.
func (l Layout) checkText(s *link.Session) error {
	if _, longest := (Layout{l.Name, Max}).Markers(); s.SafeInShortError(longest) {
		return nil
	}
	return fmt.Errorf("this RabbitMQ closes the connection when asked about a name such as %q in vhost %q, so its partitions cannot be counted; "+
		"use ASCII for both", l.Name, s.Vhost())
}

// DeclareExchanges declares the queue's exchange and records its count, or returns a *CountError.
func (l Layout) DeclareExchanges(s *link.Session, d *topology.Declarer) error {
	if !s.SafeInLongError(l.Name) { // the broker could not refuse another count without closing the connection
		if _, err := l.Find(s); err != nil {
			return err
		}
	}
	if err := d.Exchange(s, &topology.Exchange{Name: l.Name, Kind: amqp.ExchangeDirect}); err != nil {
		return err
	}
	partitioned, count := l.Markers()
	err := d.Exchange(s, &topology.Exchange{Name: partitioned, Kind: amqp.ExchangeFanout, Internal: true, Args: amqp.Table{"alternate-exchange": count}})
	if link.Code(err) == amqp.PreconditionFailed {
		if have, failed := Count(s, l.Name); failed == nil && have != 0 && have != l.Count {
			return &CountError{l.Name, have, l.Count}
		}
	}
	if err != nil {
		return err
	}
	return d.Exchange(s, &topology.Exchange{Name: count, Kind: amqp.ExchangeFanout, Internal: true})
}
