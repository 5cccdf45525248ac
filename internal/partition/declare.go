package partition

import (
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// ErrUnknownOptions means that the broker's reply was too short to show a partition's arguments.
var ErrUnknownOptions = errors.New("the options of the other partitions cannot be read; start a consumer, which knows them")

// Create declares the queue with all its partitions, or returns a *CountError.
func (q *Queue) Create(s *link.Session, d *topology.Declarer) error {
	if err := q.createFirst(s, d); err != nil {
		return err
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

// CreateLikeOthers is Create for a caller that does not know the options. Whoever declares the first partition sets them.
func (q *Queue) CreateLikeOthers(s *link.Session, d *topology.Declarer) error {
	if err := q.createFirst(s, d); err != nil {
		return err
	}
	var rest []int
	for i := 1; i < q.Count; i++ {
		rest = append(rest, i)
	}
	return q.Repair(s, d, rest...)
}

// createFirst declares the exchanges and the first partition. If that is refused, it leaves no new record of the count behind.
func (q *Queue) createFirst(s *link.Session, d *topology.Declarer) error {
	partitioned, _ := q.Markers()
	isNew := topology.ExchangeMissing(s, partitioned)
	if err := q.DeclareExchanges(s, d); err != nil {
		return err
	}
	first := q.Partition(0)
	_, err := d.CreateQueue(s, &first)
	if isNew && err != nil {
		q.removeUnusedMarkers(s, d)
	} else if isNew && topology.FindQueue(s, q.Name) == nil {
		d.Log.Warn("a queue with no partitions has the same name; consumers with Partitions do not read it", "name", q.Name)
	}
	return err
}

// removeUnusedMarkers follows a refusal of the first partition. Another process may be declaring the
// queue at the same time, so they stay, or come back, if that partition exists as ackq would declare it.
func (q *Queue) removeUnusedMarkers(s *link.Session, d *topology.Declarer) {
	inUse := func() bool {
		first := q.Partition(0)
		found, err := topology.FindArguments(s, &first)
		return err == nil && found.SingleActive()
	}
	if inUse() {
		return
	}
	partitioned, count := q.Markers()
	if _, _ = topology.DeleteExchange(s, partitioned, false), topology.DeleteExchange(s, count, false); inUse() {
		_ = q.DeclareExchanges(s, d)
	}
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

// Repair declares partitions and their bindings, for a caller that does not know their options. They get
// the arguments of one that exists. Only if there is none, even after a race, do they get those of q.
func (q *Queue) Repair(s *link.Session, d *topology.Declarer, numbers ...int) error {
	if err := d.Exchange(s, &topology.Exchange{Name: q.Name, Kind: amqp.ExchangeDirect}); err != nil {
		return err
	}
	like := *q
	if i := slices.IndexFunc(q.QueueNames(), func(name string) bool { return !topology.QueueMissing(s, name) }); i >= 0 {
		p := q.Partition(i)
		if err := like.copyArguments(topology.FindArguments(s, &p)); err != nil {
			return err
		}
	}
	for _, i := range numbers {
		p := like.Partition(i)
		if err := like.copyArguments(d.Queue(s, &p)); err != nil {
			return err
		}
	}
	return nil
}

// copyArguments gives q's partitions the arguments that a declaration has found.
func (q *Queue) copyArguments(found topology.Found, err error) error {
	if err != nil {
		return err
	} else if !found.Verified {
		return ErrUnknownOptions
	}
	delete(found.Args, topology.ArgSegmentBytes) // from FindArguments
	q.template.Args = found.Args
	q.template.HasDeadLetterQueue = found.Args[topology.ArgDeadExchange] == topology.DeadExchange(q.Name)
	return nil
}
