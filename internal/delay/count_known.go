package delay

import (
	"context"
	"fmt"
	"slices"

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
	err := addNotes(ctx, s, waiting, func(name string) bool { return slices.Contains(countQueues, name) })
	if err != nil {
		return nil, fmt.Errorf("count the delayed messages: %w", topology.Explain(Shared+".count.*", err))
	}
	return waiting, nil
}
