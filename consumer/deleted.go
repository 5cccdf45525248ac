package consumer

import (
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// reportDeleted reports the queue and its dead-letter queue if they are gone. Call it
// before a new subscription, which declares both again and so would hide the loss.
func (c *Consumer) reportDeleted(s *link.Session) {
	if c.cfg.temporary() {
		return
	}
	c.copier.CheckDeadLetters(s)
	if c.queueSeen && topology.QueueMissing(s, c.queue.Name) {
		c.queueSeen = false
		c.losses.Deleted(c.queue.Name, "any messages that it held")
	}
}
