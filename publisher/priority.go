package publisher

import (
	"sync/atomic"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/quiet"
)

// impliedPriority is what a quorum queue gives a message with no priority, from RabbitMQ 4.3 on.
const impliedPriority = 4

// A priorityWarning says once that a priority may not be higher than none. It
// cannot be mended here: amqp091-go leaves out a priority of 0, and a Publisher
// does not know the type of the queue.
type priorityWarning struct {
	log   *quiet.Logger
	given atomic.Bool
}

// watch checks the broker's version as the item is written, since a reconnect can reach another version.
func (w *priorityWarning) watch(it *pipe.Item) {
	if p := it.Message.Priority; p == 0 || p > impliedPriority || w.given.Load() {
		return
	}
	it.Written = func(s *link.Session) {
		if s.AtLeast(4, 3) && !w.given.Swap(true) {
			w.log.Warn("from RabbitMQ 4.3 a quorum queue treats Priority 0 as 4, so 1 to 3 go behind it and 4 does not overtake it; "+
				"use 5 or more for urgent messages (a classic queue is not affected)",
				"priority", it.Message.Priority, "exchange", it.Exchange, "key", it.Key)
		}
	}
}
