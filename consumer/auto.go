package consumer

// serveAuto keeps what has arrived between the dispatcher's marks. The broker
// ignores prefetch without acks, and drops a client that stops reading, so the
// only brake is to cancel the subscription.
func (ch *channel) serveAuto() error {
	c := ch.c
	for {
		var err error
		select {
		case <-ch.wake:
		case <-c.dispatch.Room():
		case <-c.toggled:
		case <-ch.ended:
			return ch.failure()
		case reason := <-ch.closes:
			return closeError(reason)
		case <-c.life.open.Done():
			return ch.cancel() // a close alone would lose what is in transit
		}
		switch full := c.dispatch.Full(); {
		case full && ch.queue.Vanishes():
			c.log.Warn("handlers are falling behind and memory is growing: Auto mode cannot pause a queue that is auto-delete or expires; " +
				"use an exclusive queue or Manual mode")
		case full, c.isPaused() && !ch.queue.Vanishes():
			err = ch.cancel()
		case ch.ended == nil:
			err = ch.consume()
		}
		if err != nil {
			return err
		}
	}
}
