package consumer

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/window"
)

// rejectPause separates bursts of safeBurst rejects. A quorum queue on RabbitMQ 3.13 reorders a longer burst.
const rejectPause = 5 * time.Millisecond

// A prefetchWindow limits the unacked messages of a channel, by count and by bytes.
// acker.mu guards it. Only the channel's goroutine changes size and floor.
type prefetchWindow struct {
	size  int    // the subscription's prefetch count
	floor uint64 // the last delivery tag of the subscriptions before it

	bytes  window.ByteCounter
	least  int // how many messages may be held, however large they are
	excess excess
	noRoom bool // it is unsubscribed until enough of those are settled
}

// alwaysKept returns how many messages are never an excess. A window of least or less cannot
// shrink for their size, so it may fill beside what is left of the one before.
func (w *prefetchWindow) alwaysKept() int {
	if w.size <= w.least {
		return 2 * w.least
	}
	return w.least
}

// An excess is what arrived after the limit on bytes was reached. The broker counts
// a window only in messages, and cannot be stopped from filling it. So these
// bodies are thrown away as they arrive, and the messages go back to the queue.
type excess struct {
	first uint64 // its first delivery tag; 0 if there is no excess
	bytes int
}

// initWindow sets the channel's first window, and adds a sizer if that may change.
func (m *manualReader) initWindow() {
	c, slots := m.c, m.c.cfg.slots()
	first, share := c.limits.Default(slots), c.runner.Scheduler.FirstSlots()
	if !c.limits.Explicit && share < slots { // what waits here is for its share of the pool, but it can still use all its workers
		first = max(first*share/slots, min(first, window.SmallestDefault), slots)
	}
	m.window.bytes, m.window.least = window.NewByteCounter(c.limits, m.acks.ledger.AwaitsVerdict), slots+1
	switch why := whyFixed(&m.queue); {
	case !c.limits.Adaptive():
	case why == "":
		if c.runner.Running() { // a slow consumer must not begin by taking much; what a caller of Next needs is unknown
			first = c.limits.Clamp(share)
		}
		m.epoch.Observe() // what came before belongs to another channel
		m.sizer = &sizer{m: m, controller: window.NewController(c.limits, slots, first), timer: time.NewTimer(firstReview), period: firstReview}
		m.window.least = m.sizer.controller.MinWindow()
	case c.limits.Explicit:
		c.log.Warn("the window is fixed, although Config.Prefetch is adaptive", "reason", "the queue "+why)
	}
	m.setWindow(first)
}

// setWindow sets the window of the next subscription. Call it while there is none, or its window is full.
func (m *manualReader) setWindow(n int) {
	m.acks.mu.Lock()
	defer m.acks.mu.Unlock()
	m.window.size, m.window.floor = n, m.acks.ledger.Last()
	// A batch of acks is a small part of what the workers do not need, so the broker always has room to send.
	m.acks.batch = min(m.c.cfg.AckBatch, max((n-m.c.cfg.slots())/4, 1))
	m.source.window.Store(int32(n))
}

// windowFull reports that the broker may send no more, and so that nothing is in transit. Call it with acker.mu held.
func (m *manualReader) windowFull() bool { return m.acks.ledger.Above(m.window.floor) >= m.window.size }

// admit records a delivery. With countBytes it reports whether that is past the limit on
// bytes. If it is, and mayRequeue is set, the delivery belongs to the excess.
func (m *manualReader) admit(d *amqp.Delivery, countBytes, mayRequeue bool) (over bool) {
	size, w, now := field.DeliverySize(d), &m.window, time.Since(m.opened)
	m.acks.mu.Lock()
	defer m.acks.mu.Unlock()
	m.acks.ledger.Add(d.DeliveryTag)
	m.acks.ledger.SetArrival(now)
	if m.sizer != nil {
		m.sizer.arrive(size)
	}
	switch {
	case !countBytes:
		return false
	case w.excess.first != 0: // all the later ones too, so that none overtakes
		w.excess.bytes += size
	case !w.bytes.Full(w.alwaysKept()):
		w.bytes.Add(d.DeliveryTag, size)
		return false
	case mayRequeue:
		w.excess = excess{first: d.DeliveryTag, bytes: size}
		m.sizer.timer.Reset(0)
	}
	return true
}

func (m *manualReader) hasExcess() bool {
	m.acks.mu.Lock()
	defer m.acks.mu.Unlock()
	return m.window.excess.first != 0
}

// requeueExcess ends the subscription, returns the excess to the queue, and shrinks the
// window to suit its sizes. subscribeIfRoom starts the next subscription.
func (m *manualReader) requeueExcess() error {
	a, w, s := &m.acks, &m.window, m.sizer
	if err := m.cancel(); err != nil {
		return err
	}
	a.mu.Lock()
	first, last := w.excess.first, a.ledger.Last()
	size := max(w.bytes.Mean(), w.excess.bytes/int(last-first+1))
	w.excess, w.noRoom = excess{}, true
	a.mu.Unlock()

	s.controller, s.period = s.controller.Shrink(size), firstReview
	m.setWindow(s.controller.Window())
	m.c.log.Info("large messages have filled the memory for them; the rest go back to the queue", "messages", last-first+1, "window", w.size)
	for tag := first; tag <= last; {
		a.mu.Lock()
		for end := min(tag+safeBurst-1, last); tag <= end; tag++ {
			a.ledger.Settle(tag, ledger.Requeue)
		}
		a.mu.Unlock()
		if err := a.flush(0); err != nil {
			return err
		}
		if !m.queue.Classic() && !m.c.closing() {
			time.Sleep(rejectPause)
		}
	}
	return nil
}

// subscribeIfRoom subscribes again after requeueExcess, once enough of what was kept is settled.
func (m *manualReader) subscribeIfRoom() error {
	w := &m.window
	m.acks.mu.Lock()
	w.noRoom = !w.bytes.HasRoom(w.least)
	m.acks.mu.Unlock()
	if w.noRoom {
		return nil
	}
	m.sizer.period = firstReview
	m.setWindow(m.sizer.controller.Window())
	return m.consume(w.size)
}
