package partition

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Create declares the queue with all its partitions, or returns a *CountError. If the
// first partition of a new queue is refused, it leaves no record of the count behind.
func (q *Queue) Create(s *link.Session, d *topology.Declarer) error {
	partitioned, count := q.Markers()
	isNew := topology.ExchangeMissing(s, partitioned)
	if err := q.DeclareExchanges(s, d); err != nil {
		return err
	}
	first := q.Partition(0)
	if _, err := d.CreateQueue(s, &first); err != nil {
		if isNew {
			_, _ = topology.DeleteExchange(s, partitioned, false), topology.DeleteExchange(s, count, false)
		}
		return err
	}
	if isNew && s.SafeInShortError(q.Name) && topology.FindQueue(s, q.Name) == nil {
		d.Log.Warn("a queue with no partitions has the same name; consumers with Partitions do not read it", "name", q.Name)
	}
	for i := 1; i < q.Count; i++ {
		p := q.Partition(i)
		p.HasDeadLetterQueue = false // it is declared
		if _, err := d.Queue(s, &p); err != nil {
			return err
		}
	}
	return nil
}

// Missing returns the partitions whose queues do not exist.
func (l Layout) Missing(s *link.Session) (numbers []int) {
	for i := range l.Count {
		if topology.QueueMissing(s, l.QueueName(i)) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// Repair declares partitions and their bindings again, for a caller that does not know their
// options. They get the arguments of one that exists, or else those of q.
func (q *Queue) Repair(s *link.Session, d *topology.Declarer, numbers ...int) error {
	like := *q
	for i := range q.Count {
		p := q.Partition(i)
		if topology.QueueMissing(s, p.Name) || !s.SafeInLongError(p.Name) {
			continue
		}
		found, err := topology.FindArguments(s, &p)
		if err != nil {
			return err
		} else if !found.Verified {
			return fmt.Errorf("the arguments of %q cannot be read; start a consumer, which knows them", p.Name)
		}
		delete(found.Args, topology.ArgSegmentBytes)
		like.template.Args = found.Args
		like.template.HasDeadLetterQueue = found.Args[topology.ArgDeadExchange] == topology.DeadExchange(q.Name)
		break
	}
	err := d.Exchange(s, &topology.Exchange{Name: q.Name, Kind: amqp.ExchangeDirect})
	for i := 0; i < len(numbers) && err == nil; i++ {
		p := like.Partition(numbers[i])
		_, err = d.Queue(s, &p)
	}
	return err
}
