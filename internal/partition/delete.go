package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Delete deletes the partitions and all that belongs to them, by the rules of topology.DeleteQueues.
// The markers go last, so that a call that was interrupted can be repeated.
func (l Layout) Delete(ctx context.Context, s *link.Session, d *topology.Declarer, o topology.DeleteOptions) error {
	queues := l.QueueNames()
	if topology.QueueMissing(s, l.Name) { // a plain queue may have left its delay queues behind
		queues = append(queues, l.Name)
	}
	if err := topology.DeleteQueues(ctx, s, l.Name, queues, o); err != nil {
		return err
	}
	for i := range l.Count {
		if err := cmp.Or(ctx.Err(), l.deleteNotes(s, i)); err != nil {
			return err
		}
	}
	if err := l.deleteMarkers(s); err != nil {
		return err
	}
	// Until now a publisher could declare a partition again. Under another count its messages would be misplaced.
	for _, name := range l.QueueNames() {
		if s.SafeInShortError(name) && topology.FindQueue(s, name) == nil {
			return errors.Join(fmt.Errorf("%w: a publisher or a consumer has declared %q again; stop it, and repeat the call", topology.ErrInUse, name),
				l.DeclareExchanges(s, d))
		}
	}
	if err := topology.DeleteExchange(s, l.Name, false); !errors.Is(err, topology.ErrInUse) {
		return err
	}
	return nil
}

func (l Layout) deleteNotes(s *link.Session, i int) error {
	err := s.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(l.NotesQueue(i).Name, false, false, false)
		return err
	})
	if topology.AccessRefused(err) { // this user cannot have declared it
		return nil
	}
	return topology.ExplainDown(err)
}

// deleteMarkers sends both requests together, since one marker without the other hides the count.
func (l Layout) deleteMarkers(s *link.Session) error {
	partitioned, count := l.Markers()
	return s.With(func(ch *amqp.Channel) (err error) {
		s.Batch(func() {
			err = cmp.Or(ch.ExchangeDelete(partitioned, false, true), ch.ExchangeDelete(count, false, true))
		})
		return cmp.Or(err, ch.Qos(1, 0, false)) // its reply comes after both
	})
}
