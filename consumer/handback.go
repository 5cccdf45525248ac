package consumer

import (
	"time"

	"github.com/ackq/ackq/internal/ledger"
)

// The ack timeout runs while a message waits for a worker of a shared pool, which can take
// many jobs' time. A job that started late would be interrupted, with all the others on its
// channel. So messages that have waited for a fifth of the timeout go back, and come again with all of it.

// handBackTicks says when to call handBackLate. It is nil if that has no use, or could harm a message or its order.
func (m *manualReader) handBackTicks() <-chan time.Time {
	if m.c.cfg.Pool == nil || m.c.cfg.Key != nil || m.queue.SingleActive() || m.whyNoRequeue() != "" {
		return nil
	}
	return time.Tick(m.timeout.after / 20) // nil if there is no timeout
}

func (m *manualReader) handBackLate() {
	for _, from := range m.epoch.TakeBackLate(m.timeout.after / 5) {
		d, ok := from.(*delivery)
		if !ok {
			d = from.(*watched).original.Load()
		}
		m.acks.record(d, ledger.Requeue)
	}
}
