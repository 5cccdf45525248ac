// Package partition has the hash, the names and the declaration of a partitioned
// queue. They are a stored format, described in docs/formats.md.
package partition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/topology"
)

// Max is the most partitions that a queue can have.
const Max = 1024

const maxName = topology.MaxQueueName - len("-1023")

// A Layout is the names of a partitioned queue.
type Layout struct {
	Name  string // also that of its exchange
	Count int
}

// Check reports a count or a name that a partitioned queue cannot have. field is what the user calls the count.
func (l Layout) Check(field string) error {
	switch {
	case l.Count < 1 || l.Count > Max:
		return fmt.Errorf("%s is %d; use 1 to %d", field, l.Count, Max)
	case len(l.Name) > maxName:
		return fmt.Errorf("the queue's name is %d bytes long; with partitions the limit is %d", len(l.Name), maxName)
	}
	return topology.CheckQueueName(l.Name)
}

// QueueName returns the name of partition i's own queue.
func (l Layout) QueueName(i int) string { return l.Name + "-" + strconv.Itoa(i) }

// QueueNames returns that of every partition, in order.
func (l Layout) QueueNames() []string {
	names := make([]string, l.Count)
	for i := range names {
		names[i] = l.QueueName(i)
	}
	return names
}

// Number undoes QueueName for any count. It reports false for a name of another form.
func (l Layout) Number(queue string) (int, bool) {
	i, err := strconv.Atoi(strings.TrimPrefix(queue, l.Name+"-"))
	return i, err == nil && i >= 0 && i < Max && queue == l.QueueName(i)
}

// Route returns the routing key for a message's key.
func (l Layout) Route(key string) string { return l.RoutingKey(Of(key, l.Count)) }

// RoutingKey returns the routing key of partition i. It includes the count, so
// that the broker routes nothing from a publisher with another one.
func (l Layout) RoutingKey(i int) string { return strconv.Itoa(i) + "/" + strconv.Itoa(l.Count) }

// NotesQueue returns the queue in which an owner of partition i leaves a note for the next.
// It is a classic one, which costs the broker little. Only counts of attempts depend on it.
func (l Layout) NotesQueue(i int) topology.Queue {
	args := map[string]any{topology.ArgType: topology.Classic, topology.ArgMaxLength: int64(1), topology.ArgOverflow: topology.DropHead}
	return topology.Queue{Name: l.QueueName(i) + ".handover", Durable: true, Args: args}
}

// A Queue is a partitioned queue to declare.
type Queue struct {
	Layout
	template topology.Queue
}

// NewQueue returns the partitioned queue whose partitions have the options of plain.
func NewQueue(plain topology.Queue, count int, field string) (Queue, error) {
	q := Queue{Layout{plain.Name, count}, plain}
	switch {
	case plain.Exclusive || plain.DeletedWhenUnused():
		return q, errors.New("a partitioned queue cannot be Exclusive or AutoDelete, or expire: its partitions pass from one consumer to another")
	case len(plain.Bindings) > 0:
		return q, errors.New("a binding cannot pick a partition; remove Bindings, and publish with publisher.Config.Partitions")
	}
	q.template.Parent, q.template.Args = plain.Name, maps.Clone(plain.Args)
	q.template.Args[topology.ArgSingleActive] = true
	q.template.Required = append(slices.Clone(plain.Required), topology.ArgSingleActive) // order depends on it alone
	return q, q.Check(field)
}

// Partition returns the queue of partition i. The second binding is for a producer that routes as on a super stream.
func (q *Queue) Partition(i int) topology.Queue {
	p := q.template
	p.Name, p.Bindings = q.QueueName(i), []topology.Binding{{Exchange: q.Name, Key: q.RoutingKey(i)}, {Exchange: q.Name, Key: strconv.Itoa(i)}}
	return p
}
