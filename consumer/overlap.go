package consumer

import (
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A quorum queue can keep the messages of a channel that has no subscription: see topology.KeptAfterCrash.
// So there a resize begins the next subscription before it cancels the present one.

// shouldOverlap reports whether a resize subscribes again before it cancels.
func (m *manualReader) shouldOverlap() bool {
	return !m.queue.Classic() && !m.c.conn.OneConsumerPerChannel.Load()
}

// overlap subscribes with a window of n, and then cancels the subscription before it. Call it with the
// window full. It sends acks only at the end, since they would let the broker send more to the old subscription.
func (m *manualReader) overlap(n int) error {
	oldTag, oldEnded := m.tag(), m.ended
	m.order.setOverlapping(true)
	defer m.order.setOverlapping(false)
	if err := m.consume(n); err != nil {
		if refusesSecondConsumer(err) {
			m.c.conn.OneConsumerPerChannel.Store(true)
		}
		return err
	}
	if err := m.cancelTag(oldTag); err != nil {
		_ = m.amqp.Close() // so that the old subscription ends
		<-oldEnded
		return err
	}
	<-oldEnded
	return m.acks.flush(0)
}

// refusesSecondConsumer reports whether err comes from the broker's consumer_max_per_channel.
func refusesSecondConsumer(err error) bool {
	reply, ok := link.Reply(err)
	return ok && reply.Code == amqp.NotAllowed && strings.Contains(reply.Reason, "consumers per channel")
}

// A tagOrder makes the goroutines of two subscriptions take their deliveries one at a time, in the order
// in which the broker sent them. After a network partition, it can send to one whose window seems full.
type tagOrder struct {
	mu          sync.Mutex
	changed     sync.Cond
	last        uint64
	overlapping bool // another subscription may have the next tag
}

// lock waits until the deliveries before tag have been taken, or will not come.
func (o *tagOrder) lock(tag uint64) {
	o.mu.Lock()
	for o.overlapping && tag > o.last+1 {
		o.changed.Wait()
	}
	o.last = tag
}

func (o *tagOrder) unlock() {
	if o.overlapping {
		o.changed.Broadcast()
	}
	o.mu.Unlock()
}

func (o *tagOrder) setOverlapping(overlapping bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.overlapping = overlapping
	o.changed.Broadcast()
}
