package consumer

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/window"
)

func sizeOf(d *amqp.Delivery) int { return len(d.Body) + field.Size(d.Headers) }

// receive passes deliveries on. It never waits, so amqp091-go's own buffer,
// which has no bound and is thrown away with the channel, stays empty.
func (ch *channel) receive(deliveries <-chan amqp.Delivery, ended chan<- struct{}) {
	defer close(ended)
	if ch.c.auto {
		ch.receiveAuto(deliveries)
		return
	}
	tally, why := ch.tally()
	for raw := range deliveries {
		d := &delivery{ch: ch, raw: raw}
		switch over := ch.admit(&d.raw, tally, why == ""); {
		case over && why == "":
			if ch.guard != nil { // so that its return is not taken for a crash
				ch.c.returns.unexplained(&d.raw)
			}
			continue
		case over:
			tally = nil // once is enough
			ch.c.log.Warn("this consumer holds more than 64 MiB of messages; to hold less, set a smaller window in Config.Prefetch", "reason", why)
		}
		ch.push(d)
	}
}

// tally returns the count of the bytes in hand, and why they cannot be bounded, if so.
func (ch *channel) tally() (_ *window.Tally, why string) {
	if ch.sizer != nil {
		return &ch.sizer.tally, ch.whyKept()
	}
	tally := window.NewTally(ch.c.limits, ch.ledger.Open) // a fixed window has one subscription
	return &tally, "the window is fixed"
}

// admit records a delivery, and reports whether it is past the bound on bytes. If
// bounded, it then belongs to the excess. tally may be nil.
func (ch *channel) admit(d *amqp.Delivery, tally *window.Tally, bounded bool) (over bool) {
	size, s := sizeOf(d), ch.sizer
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.ledger.Add(d.DeliveryTag)
	ch.ledger.Stamp(time.Since(ch.opened))
	ch.arrived++
	ch.arrivedBytes += size
	if ch.asleep {
		ch.asleep = false
		s.timer.Reset(firstLook)
	}
	if ch.filling && ch.full() {
		ch.signal()
	}

	switch {
	case tally == nil:
		return false
	case bounded && s.excess.first != 0: // all the rest, so that none overtakes
		s.excess.bytes += size
		return true
	case !tally.Full(ch.least()) || ch.window <= ch.least():
		tally.Add(d.DeliveryTag, size)
		return false
	case bounded:
		s.excess = excess{first: d.DeliveryTag, bytes: size}
		s.timer.Reset(0)
	}
	return true
}

// least is how many messages may be in hand however large they are.
func (ch *channel) least() int {
	if ch.sizer != nil {
		return ch.sizer.least
	}
	return ch.c.cfg.slots() + 1
}
