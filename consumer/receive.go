package consumer

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// receive passes deliveries on. It never waits, so amqp091-go's own buffer,
// which has no bound and is thrown away with the channel, stays empty.
func (ch *channel) receive(deliveries <-chan amqp.Delivery, ended chan<- struct{}) {
	defer close(ended)
	for raw := range deliveries {
		d := &delivery{ch: ch, raw: raw}
		if !ch.c.auto {
			ch.admit(&d.raw)
		}
		if full := ch.push(d); full && ch.c.auto {
			ch.signal()
		}
	}
}

func (ch *channel) admit(d *amqp.Delivery) {
	size := len(d.Body) + field.Size(d.Headers)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.ledger.Add(d.DeliveryTag)
	ch.arrived++
	ch.arrivedBytes += size
	if ch.asleep {
		ch.asleep = false
		ch.sizer.timer.Reset(firstLook)
	}
	if ch.filling && ch.full() {
		ch.signal()
	}
}
