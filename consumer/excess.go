package consumer

import (
	"time"

	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/topology"
)

// rejectPause separates bursts of safeBurst rejects. A quorum queue on RabbitMQ 3.13
// reorders a longer burst.
const rejectPause = 5 * time.Millisecond

// An excess is what arrived after window.MaxInHand was reached. The broker counts
// a window in messages and sends what it has promised, so their bodies are thrown
// away as they arrive, and the messages go back to the queue.
type excess struct {
	first uint64 // its first delivery tag; 0 if there is no excess
	bytes int
}

func (ch *channel) hasExcess() bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.sizer.excess.first != 0
}

// whyKept says why messages that no handler has seen must not go back to the
// queue, or returns "".
func (ch *channel) whyKept() string {
	switch q := &ch.queue; {
	case q.Vanishes():
		return "the queue is deleted when it has no consumer"
	case q.Verified && q.Classic():
		return ""
	case !q.Verified || q.Args[topology.ArgDeliveryLimit] != topology.NoDeliveryLimit:
		return "handing messages back could count toward the queue's delivery limit"
	case ch.c.cfg.Key != nil:
		return "handing messages back to a quorum queue could reorder a key"
	}
	return ""
}

// handBack ends the subscription, returns the excess to the queue, and shrinks the
// window to suit its sizes. subscribeIfRoom starts the next subscription.
func (ch *channel) handBack() error {
	s := ch.sizer
	if err := ch.cancel(); err != nil {
		return err
	}
	ch.mu.Lock()
	first, last := s.excess.first, ch.ledger.Last()
	size := max(s.tally.Mean(), s.excess.bytes/int(last-first+1))
	s.excess, s.noRoom = excess{}, true
	ch.mu.Unlock()

	s.controller, s.period = s.controller.Shrink(size), firstLook
	ch.setWindow(s.controller.Window())
	ch.c.log.Info("large messages have filled the memory for them; the rest go back to the queue", "messages", last-first+1, "window", ch.window)
	for tag := first; tag <= last; {
		ch.mu.Lock()
		for end := min(tag+safeBurst-1, last); tag <= end; tag++ {
			ch.ledger.Settle(tag, ledger.Requeue)
		}
		ch.mu.Unlock()
		if err := ch.flush(0); err != nil {
			return err
		}
		if !ch.queue.Classic() && ch.c.life.open.Err() == nil {
			time.Sleep(rejectPause)
		}
	}
	return nil
}

// subscribeIfRoom subscribes again after handBack, once enough of what was kept is done.
func (ch *channel) subscribeIfRoom() error {
	s := ch.sizer
	ch.mu.Lock()
	room := s.tally.Room(s.least)
	s.noRoom = !room
	ch.mu.Unlock()
	if !room {
		return nil
	}
	s.period = firstLook
	ch.setWindow(s.controller.Window())
	return ch.begin()
}
