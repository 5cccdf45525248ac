package consumer

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errSlow = errors.New("the broker is slow to answer")

// A haste gives up on subscriptions that hang, for the reason at link.Patience.
type haste struct {
	waiting atomic.Int32  // given up on, and still unanswered
	needed  *atomic.Int64 // how long one of this run of tries took, so that a slow broker gets its time
}

// droppable reports whether a subscription can be given up on. Should it land after
// all, it must not take a key's messages out of turn, nor its closing messages or the queue.
func (ch *channel) droppable() bool {
	return !ch.c.auto && ch.queue.Verified && ch.queue.Args[topology.ArgDeliveryLimit] == topology.NoDeliveryLimit &&
		(ch.c.cfg.Key == nil || ch.queue.SingleActive())
}

// begin is ch.begin, or returns errSlow and closes ch once the broker has answered.
func (h *haste) begin(ch *channel) error {
	if !ch.droppable() || h.waiting.Load() >= link.MaxTries {
		return ch.begin()
	}
	if h.needed == nil {
		h.needed = new(atomic.Int64)
	}
	began, needed, result := time.Now(), h.needed, make(chan error, 1)
	go func() { result <- ch.begin() }()
	select {
	case err := <-result:
		h.needed = nil
		return err
	case <-time.After(max(link.Patience, 2*time.Duration(needed.Load()))):
	}
	ch.dropped.Store(true)
	h.waiting.Add(1)
	go func() {
		defer h.waiting.Add(-1)
		if <-result == nil {
			needed.Store(int64(time.Since(began)))
		}
		ch.close()
	}()
	return errSlow
}
