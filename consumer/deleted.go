package consumer

import (
	"errors"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A quorum queue cancels its consumers a moment before it is missing.
const deletionLooks, deletionPause = 10, 100 * time.Millisecond

// reportDeleted reports the queue and its dead-letter queue if they are gone. Call it
// before a new subscription, which declares both again and so would hide the loss.
func (c *Consumer) reportDeleted(s *link.Session) {
	if c.cfg.temporary() {
		return
	}
	c.mu.Lock()
	cancelled := errors.Is(c.err, errCancelled)
	c.mu.Unlock()
	for looks := 1; c.queueSeen; looks++ {
		if topology.QueueMissing(s, c.queue.Name) {
			c.queueSeen = false
			c.losses.Deleted(c.queue.Name, "any messages that it held")
		} else if !cancelled || looks == deletionLooks || !link.Sleep(c.life.open, deletionPause) {
			break
		}
	}
	c.copier.CheckDeadLetters(s)
}
