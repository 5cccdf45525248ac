package stream

import (
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
)

// An intake holds the deliveries that a subscription has not taken yet. The broker limits
// only their number, and amqp091-go would keep them all, whatever their size. When they are
// too large together, the intake overflows: it drops the rest, and the next subscription reads them.
type intake struct {
	out        chan *delivery // closed with the deliveries, or after an overflow
	stop       chan struct{}
	bytes      atomic.Int64
	lastOffset atomic.Int64 // the offset that arrived last
	overflowed atomic.Bool
}

func (sub *subscription) startIntake(deliveries <-chan amqp.Delivery) *intake {
	limits := sub.p.r.window
	// Twice the window, since RabbitMQ 3.13 overshoots it.
	in := &intake{out: make(chan *delivery, 2*sub.window.count), stop: make(chan struct{})}
	go func() {
		in.fill(deliveries, sub.pass, 2*limits.Min, 2*int64(limits.bytes))
		close(in.out)
		for range deliveries { // until the channel is closed
		}
	}()
	return in
}

// fill copies deliveries to out. It overflows when out has both count deliveries and that many bytes.
func (in *intake) fill(deliveries <-chan amqp.Delivery, ps *pass, count int, bytes int64) {
	for raw := range deliveries {
		if len(in.out) >= count && in.bytes.Load() >= bytes {
			in.overflowed.Store(true)
			return
		}
		both := &struct { // so that they take one allocation
			delivery
			amqp amqp.Delivery
		}{delivery{pass: ps, size: int32(field.DeliverySize(&raw))}, raw}
		d := &both.delivery
		d.raw = &both.amqp
		in.bytes.Add(int64(d.size))
		if offset, ok := raw.Headers[header.KeyStreamOffset].(int64); ok {
			in.lastOffset.Store(offset)
		}
		if len(in.out) < cap(in.out) { // a plain send costs less than a select
			in.out <- d
			continue
		}
		select {
		case in.out <- d:
		case <-in.stop:
			return
		}
	}
}
