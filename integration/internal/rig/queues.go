package rig

import (
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// EachQueueType runs f as a subtest for "classic" and for "quorum". They are
// parallel only if f says so.
func EachQueueType(t *testing.T, f func(t *testing.T, kind string)) {
	t.Helper()
	for _, kind := range []string{amqp.QueueTypeClassic, amqp.QueueTypeQuorum} {
		t.Run(kind, func(t *testing.T) { f(t, kind) })
	}
}

// Declare declares a durable queue of this kind, as another program would, with
// any further arguments.
func (r *Rig) Declare(t testing.TB, queue, kind string, args amqp.Table) {
	t.Helper()
	all := amqp.Table{amqp.QueueTypeArg: kind}
	maps.Copy(all, args)
	must(t, "declare "+queue, r.withAdmin(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, all)
		return err
	}))
}

// Delete deletes a queue, if it exists.
func (r *Rig) Delete(t testing.TB, queue string) {
	t.Helper()
	must(t, "delete "+queue, r.withAdmin(func(ch *amqp.Channel) error { return deleteQueue(ch, queue) }))
}

// Exists reports whether a queue exists, even as another connection's exclusive queue.
func (r *Rig) Exists(t testing.TB, queue string) bool {
	t.Helper()
	_, err := r.inspect(t, queue)
	if hasCode(err, amqp.NotFound) {
		return false
	}
	if !hasCode(err, amqp.ResourceLocked) {
		must(t, "inspect "+queue, err)
	}
	return true
}

// Ready returns how many messages wait in a queue, which must exist. Those
// delivered and not yet acked are not among them.
func (r *Rig) Ready(t testing.TB, queue string) int {
	t.Helper()
	q, err := r.inspect(t, queue)
	must(t, "inspect "+queue, err)
	return q.Messages
}

// Consumers returns the number of subscriptions to a queue, which must exist.
func (r *Rig) Consumers(t testing.TB, queue string) int {
	t.Helper()
	q, err := r.inspect(t, queue)
	must(t, "inspect "+queue, err)
	return q.Consumers
}

func (r *Rig) inspect(t testing.TB, queue string) (q amqp.Queue, err error) {
	t.Helper()
	err = r.withAdmin(func(ch *amqp.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return q, err
}
