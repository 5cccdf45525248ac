package queues

import (
	"context"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// releaseTime is how long a reading that follows a change waits for the operation to let go of the letters.
const releaseTime = 200 * time.Millisecond

// heldLetters keeps a count of dead letters from falling while an operation holds them, since the broker
// does not count unacked messages. Every operation is a consumer of the queue Q.dlq.changes.
type heldLetters struct {
	last    int
	changes failure
}

// correct returns the count to show, given the broker's. It looks for an operation only if the count has
// fallen. One has then most likely declared Q.dlq.changes, so the broker has no missing name to log.
func (h *heldLetters) correct(ctx context.Context, c *pollingCounter, deadQueue string, counted int) int {
	if counted < h.last && h.changes.due(round{watched: true, fresh: c.fresh}, false) {
		if h.isHeld(ctx, c, deadQueue) {
			return h.last
		} else if again, err := c.conn.Inspect(ctx, deadQueue); err == nil { // an operation may have ended since the count
			counted = again.Ready
		}
	}
	if ctx.Err() == nil {
		h.last = counted
	}
	return counted
}

func (h *heldLetters) isHeld(ctx context.Context, c *pollingCounter, deadQueue string) bool {
	changes, ok := topology.ChangesQueue(deadQueue)
	if !ok || !c.isSafeToMiss(ctx, changes.Name) {
		return false
	}
	for end := time.Now().Add(releaseTime); ; {
		info, err := c.conn.Inspect(ctx, changes.Name)
		if ctx.Err() == nil {
			h.changes.record(err)
		}
		if info.Consumers == 0 || !c.fresh || time.Now().After(end) || !link.Sleep(ctx, releaseTime/10) {
			return info.Consumers > 0
		}
	}
}
