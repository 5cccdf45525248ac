package delay

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Waiting counts the messages for one queue that are in the levels.
type Waiting struct {
	Retries, Scheduled int

	// Until is when the last has surely left them. A message that is due is not counted, but may be late.
	Until time.Time

	// LongestRetry is an upper bound on the whole delay of each of the Retries.
	LongestRetry time.Duration
}

// Count returns what waits for each of queues that has used the levels.
func Count(ctx context.Context, s *link.Session, queues []string) (map[string]*Waiting, error) {
	waiting := map[string]*Waiting{}
	for _, queue := range queues {
		if used, err := hasExit(s, queue); err != nil {
			return nil, err
		} else if used {
			waiting[queue] = new(Waiting)
		}
	}
	if len(waiting) == 0 {
		return nil, nil
	}
	err := addNotes(ctx, s, waiting, func(string) bool { return true })
	if topology.AccessRefused(err) {
		return nil, fmt.Errorf("%w at the count of delayed messages; grant the user configure and read permission on %q: %w", topology.ErrNoPermission, Shared+".count.*", err)
	} else if err != nil {
		return nil, fmt.Errorf("count the delayed messages: %w", topology.ExplainDown(err))
	}
	return waiting, nil
}

// hasExit reports whether messages for queue have been sent through the levels. A user who may
// not look has no part in them, and gets false.
func hasExit(s *link.Session, queue string) (bool, error) {
	exit := QueueExit(queue).Name
	if !s.SafeInShortError(exit) { // because of the vhost's name
		return false, nil
	}
	err := topology.FindExchange(s, exit)
	if topology.Missing(err) || topology.AccessRefused(err) {
		return false, nil
	}
	return err == nil, err
}

// addNotes adds to waiting the notes in those count queues that wanted accepts.
func addNotes(ctx context.Context, s *link.Session, waiting map[string]*Waiting, wanted func(countQueue string) bool) error {
	return withLock(ctx, s, CountLock, "counting", func() error { // one reader would hide the notes from another
		for i, q := range CountQueues() {
			if !wanted(q.Name) {
				continue
			}
			t := newTally(waiting)
			err := s.With(func(ch *amqp.Channel) error { return readNotes(ctx, ch, q.Name, t.add) })
			if err != nil && !topology.Missing(err) {
				return err
			}
			t.finish(CountTTL(i))
		}
		return nil
	})
}

// readNotes passes the notes in queue to add, and puts them back.
func readNotes(ctx context.Context, ch *amqp.Channel, queue string, add func(body []byte)) error {
	const tag, pause = "count", 5 * time.Millisecond
	ready := func() (int, error) {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return q.Messages, err
	}
	n, err := ready()
	if n == 0 {
		return err
	}
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	// The broker drops the notes that have expired, so only an empty queue shows the end.
	var last uint64
	for check := time.After(0); ; {
		select {
		case d, ok := <-deliveries:
			if ok {
				last = d.DeliveryTag
				add(d.Body)
				continue
			}
			if last > 0 {
				_ = ch.Nack(last, true, true) // if this fails, so does the next call
			}
			_, err := ready() // its reply shows that the queue has them back
			return err
		case <-check:
			if n, err = ready(); err == nil && n == 0 {
				err = ch.Cancel(tag, false)
			} else {
				check = time.After(pause)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}
