package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
)

// exitsToDelete returns the exit queue of each of queues that may have one. Unless
// forced, it fails if a message for one of them is still in the shared delay queues.
func (c *Conn) exitsToDelete(ctx context.Context, queues []string, force bool) (map[string]string, error) {
	var waiting map[string]*delay.Waiting
	if !force {
		var err error
		waiting, err = link.Lookup(ctx, handle.Link(c).Consume, func(s *link.Session) (map[string]*delay.Waiting, error) { return delay.Count(ctx, s, queues) })
		if err != nil {
			return nil, fmt.Errorf("cannot see whether messages are delayed for it, and Force is not set: %w", err)
		}
	}
	exits := map[string]string{}
	for _, queue := range queues {
		switch w := waiting[queue]; {
		case force:
		case w == nil:
			continue
		case w.Retries+w.Scheduled > 0:
			return nil, fmt.Errorf("%w: messages for %q are not due yet (%d retries, %d scheduled); consume them, or set Force to give them up", ErrNotEmpty, queue, w.Retries, w.Scheduled)
		case !link.Sleep(ctx, time.Until(w.Until)):
			return nil, ctx.Err()
		}
		exits[queue] = delay.QueueExit(queue).Name
	}
	return exits, nil
}
