package consumer

import "github.com/ackq/ackq/internal/field"

// push gives a delivery to the dispatcher, and reports whether that is full.
func (ch *channel) push(d *delivery) (full bool) {
	ch.guard.screen(d)
	if cause := field.Unreadable(d.raw.Headers); cause != nil {
		d.setAside(cause)
		return false
	}
	return !ch.parkIfHanging(&d.task, d) && !d.deferEarly() && ch.c.dispatch.Push(&d.task, ch.epoch, d)
}
