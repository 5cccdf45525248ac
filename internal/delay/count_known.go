package delay

import (
	"context"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// CountIn is Count for a caller that polls, and knows which of CountQueues have notes. It reads only
// those, and looks for no exit queue, so the broker has no missing name to log.
func CountIn(ctx context.Context, s *link.Session, countQueues, queues []string) (map[string]*Waiting, error) {
	waiting := map[string]*Waiting{}
	for _, queue := range queues {
		waiting[queue] = new(Waiting)
	}
	if len(countQueues) == 0 {
		return waiting, nil
	}
	err := withLock(ctx, s, CountLock, "counting", func() error {
		for i, q := range CountQueues() {
			if !slices.Contains(countQueues, q.Name) {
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
	if err != nil {
		return nil, fmt.Errorf("count the delayed messages: %w", topology.Explain(Shared+".count.*", err))
	}
	return waiting, nil
}
