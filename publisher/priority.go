package publisher

import (
	"sync/atomic"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/quiet"
)

// defaultPriority is what a quorum queue gives a message with no priority, from RabbitMQ 4.3 on.
const defaultPriority = 4

// A priorityWarning logs once that a priority of 1 to 4 may not be higher than none.
// ackq cannot correct that: amqp091-go omits a priority of 0, and a Publisher does
// not know the type of the queue.
type priorityWarning struct {
	log    *quiet.Logger
	logged atomic.Bool
}

// checkOnWrite checks the broker's version when the item is written, since a reconnect
// can reach another version.
func (w *priorityWarning) checkOnWrite(it *pipe.Item) {
	if p := it.Message.Priority; p == 0 || p > defaultPriority || w.logged.Load() {
		return
	}
	it.OnWritten = func(s *link.Session) {
		if s.AtLeast(4, 3) && !w.logged.Swap(true) {
			w.log.Warn("from RabbitMQ 4.3 a quorum queue treats Priority 0 as 4, so 1 to 3 go behind it and 4 does not overtake it; "+
				"use 5 or more for urgent messages (a classic queue is not affected)",
				"priority", it.Message.Priority, "exchange", it.Exchange, "key", it.Key)
		}
	}
}
