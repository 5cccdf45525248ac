package consumer

// push gives a delivery to the dispatcher, and reports whether that is full.
func (ch *channel) push(d *delivery) (full bool) {
	ch.guard.screen(d)
	return ch.c.dispatch.Push(&d.task, ch.epoch, d)
}
