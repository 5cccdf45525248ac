package stream

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// maxMissingInARow is how many names in a row must be free before a super stream with no
// markers is taken to end. The broker logs each as an error.
const maxMissingInARow = 8

// markerName is that of the exchange which records that a partition belongs to its
// super stream. AMQP cannot list bindings, and a deleted stream leaves no trace.
func markerName(name string, partition int) string {
	return partitionName(name, partition) + "@partition"
}

// A partitionCount is how many partitions a stream has, and which of them are missing.
type partitionCount struct {
	count   int
	deleted []int
}

// discover counts the partitions. Two processes that disagree on the number
// would leave some unread, or split a key's messages.
func (l *layout) discover(s *link.Session, want int) (partitionCount, error) {
	if want > 0 && !s.SafeInShortError(l.name) { // a super stream has no queue of that name
		return partitionCount{}, unsafeNameError(l.name)
	}
	plain, err := queueExists(s, l.name)
	switch {
	case topology.AccessRefused(err):
	case topology.Down(err):
		plain = true
	case err != nil:
		return partitionCount{}, err
	}
	switch {
	case plain && want > 0:
		return partitionCount{}, fmt.Errorf("%q exists and is no super stream; remove Options.Partitions, or use another name", l.name)
	case plain:
		return partitionCount{}, nil
	}
	exchange, err := exchangeExists(s, l.name)
	if !exchange && !topology.AccessRefused(err) {
		return partitionCount{count: want}, err
	}
	have, deleted, err := l.countPartitions(s, want)
	switch {
	case err != nil:
		return partitionCount{}, err
	case have == 0 && exchange:
		return partitionCount{count: want}, l.checkExchange(s)
	case have == 0:
		return partitionCount{count: want}, nil
	case want > have:
		return partitionCount{}, fmt.Errorf("super stream %q has %d partitions, not %d, and another number would send keys elsewhere; "+
			"if %q was deleted, declare and bind it again, as docs/streams.md shows; set Options.Partitions to %d only if it never had more",
			l.name, have, want, partitionName(l.name, have), have)
	case want > 0 && want < have:
		return partitionCount{}, fmt.Errorf("super stream %q has %d partitions, not %d, and another number would send keys elsewhere; "+
			"set Options.Partitions to %d, or Options.BindingKeys if it was made with those, or delete its exchange and streams to start afresh", l.name, have, want, have)
	case len(deleted) > 0 && (want == 0 || l.declarer == nil):
		// Without its Options it would be made with no retention.
		return partitionCount{}, fmt.Errorf("%w or stream: %q, one of the %d partitions of super stream %q; "+
			"declare the super stream again, with Options.Partitions %d and its other Options; a smaller number would send keys elsewhere; "+
			"if it was made with binding keys, set Options.BindingKeys instead",
			broker.ErrNotFound, partitionName(l.name, deleted[0]), have, l.name, have)
	}
	return partitionCount{have, deleted}, nil
}

// countPartitions counts up to the last that has a stream or a marker.
func (l *layout) countPartitions(s *link.Session, want int) (have int, deleted []int, err error) {
	marked, err := refusedAsMissing(exchangeExists(s, markerName(l.name, 0)))
	ahead := maxMissingInARow
	if marked || len(l.template.Bindings) > 0 { // Bindings say that the exchange is an ordinary one
		ahead = 1
	}
	var missing []int
	for i := 0; err == nil && i < max(have+ahead, want); i++ {
		var exists bool
		var hidden error
		switch exists, err = queueExists(s, partitionName(l.name, i)); {
		case topology.Down(err), topology.AccessRefused(err) && i < want:
			exists, err = true, nil
		case topology.AccessRefused(err): // a user's permissions may end with the partitions, or before
			hidden, err = err, nil
		case !exists:
			missing = append(missing, i)
		}
		if !exists && marked && err == nil {
			if exists, err = exchangeExists(s, markerName(l.name, i)); err == nil {
				hidden = nil
			}
			exists, err = refusedAsMissing(exists, err)
		}
		switch {
		case exists:
			have, deleted = i+1, missing
		case hidden != nil && want == 0 && i == have && i > 0:
			return 0, nil, fmt.Errorf("cannot tell whether super stream %q has more than %d partitions; set Options.Partitions: %w", l.name, have, hidden)
		}
	}
	return have, deleted, err
}

// refusedAsMissing takes what the user may not look at to be missing.
func refusedAsMissing(exists bool, err error) (bool, error) {
	if topology.AccessRefused(err) {
		return false, nil
	}
	return exists, err
}

// declareMarkers declares the markers, that of partition 0 last. Each is auto-delete and the
// source of a binding to the super stream's exchange, so it goes when that does.
// A user who may not declare them does without.
func (l *layout) declareMarkers(s *link.Session) error {
	if l.declarer == nil {
		return nil
	}
	for i := l.partitions - 1; i >= 0; i-- {
		marker := topology.Exchange{Name: markerName(l.name, i), Kind: amqp.ExchangeFanout, AutoDelete: true, Internal: true}
		err := l.declarer.Exchange(s, &marker)
		if err == nil {
			if err = s.With(func(ch *amqp.Channel) error { return ch.ExchangeBind(l.name, "", marker.Name, false, nil) }); link.Code(err) == amqp.AccessRefused {
				_ = s.With(func(ch *amqp.Channel) error { return ch.ExchangeDelete(marker.Name, true, false) }) // or it would stay for good
			}
		}
		if link.Code(err) == amqp.AccessRefused {
			l.log.Info("cannot mark the partitions, so a deleted last one may go unnoticed; grant the permission, or set Options.Partitions", "error", err)
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
