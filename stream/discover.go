package stream

import (
	"fmt"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// maxMissingInARow is how many names in a row must be missing to end the count of a super stream
// with no markers. The broker logs each as an error.
const maxMissingInARow = 8

// markerName returns the name of a marker: an exchange that records that a partition belongs to
// its super stream. AMQP cannot list bindings, so nothing else shows that a stream was deleted.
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
	switch plain = plain || topology.Down(err); {
	case plain && want > 0:
		return partitionCount{}, fmt.Errorf("%q exists and is no super stream; remove Options.Partitions, or use another name", l.name)
	case plain:
		return partitionCount{}, nil
	case err != nil && !topology.AccessRefused(err):
		return partitionCount{}, err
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
		var refused error
		switch exists, err = queueExists(s, partitionName(l.name, i)); {
		case topology.Down(err), topology.AccessRefused(err) && i < want:
			exists, err = true, nil
		case topology.AccessRefused(err): // a user's permissions may end with the partitions, or before
			refused, err = err, nil
		case !exists:
			missing = append(missing, i)
		}
		if !exists && marked && err == nil {
			if exists, err = exchangeExists(s, markerName(l.name, i)); err == nil {
				refused = nil
			}
			exists, err = refusedAsMissing(exists, err)
		}
		switch {
		case exists:
			have, deleted = i+1, missing
		case refused != nil && want == 0 && i == have && i > 0:
			return 0, nil, fmt.Errorf("cannot tell whether super stream %q has more than %d partitions; set Options.Partitions: %w", l.name, have, refused)
		}
	}
	return have, deleted, err
}

// refusedAsMissing treats a name that the user has no permission for as missing.
func refusedAsMissing(exists bool, err error) (bool, error) {
	if topology.AccessRefused(err) {
		return false, nil
	}
	return exists, err
}
