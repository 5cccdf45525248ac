package consumer

import (
	"fmt"
	"time"
)

// stopAfter is how long a subscription with a window outlasts the wish to end it.
// The handlers may catch up meanwhile, and otherwise the window fills, so that
// nothing is in transit at the cancel.
const stopAfter = 100 * time.Millisecond

// serveAuto keeps what has arrived between the dispatcher's marks.
//
// Without acks the only brake is a cancel, and the broker sends all that it can
// until it has processed that. So no-ack is used only while the queue has no
// backlog to send. A backlog comes through the intake.
func (ch *channel) serveAuto() error {
	c, mayReturn := ch.c, ch.whyKept() == ""
	var stop <-chan time.Time    // nil unless the intake's subscription should end
	var ackSoon <-chan time.Time // nil if what is held can go back instead, or there is no timeout
	if !mayReturn {
		ackSoon = time.Tick(ch.timeout.after / 2)
	}
	for overdue := false; ; {
		select {
		case <-ch.wake:
		case <-c.dispatch.Room():
		case <-c.toggled:
		case <-stop:
			overdue = true
		case <-ackSoon: // the broker's timeout would hand them back
			if err := ch.takeAll(); err != nil {
				return err
			}
		case <-ch.ended:
			return ch.failure()
		case reason := <-ch.closes:
			return closeError(reason)
		case <-c.life.open.Done():
			return ch.endAuto()
		}

		held, excess, outgrown := ch.intakeState()
		wanted, full := ch.wantsMore(), held == ch.intake.window
		// Unless the window is full, a quorum queue may requeue something that is in transit.
		mayCancel := full || mayReturn
		grow := wanted && outgrown && mayCancel

		var err error
		switch {
		case ch.ended == nil:
			err = ch.whileUnsubscribed(held, wanted)
		case ch.queue.Vanishes(), wanted && !excess && !grow: // the subscription goes on
			stop, overdue, err = nil, false, ch.takeIfRoom()
		case ch.intake.window == 0: // no-ack
			err = ch.cancel()
		case excess, grow && full, overdue && (mayCancel || c.isPaused()):
			stop, overdue, err = nil, false, ch.stopIntake(wanted)
		case stop == nil:
			stop = time.After(stopAfter)
		}
		if err != nil {
			return err
		}
	}
}

// whileUnsubscribed deals with what the last subscription left, and then begins the next.
func (ch *channel) whileUnsubscribed(held int, wanted bool) error {
	switch {
	case wanted && held == 0:
		return ch.beginAuto()
	case wanted:
		return ch.takeIfRoom()
	case held > 0 && ch.whyKept() == "": // another consumer may have room
		return ch.returnHeld()
	}
	return nil
}

// endAuto cancels, since a close alone would lose what is in transit without acks.
// What the intake holds goes back at the close or, if that could harm it, is taken.
func (ch *channel) endAuto() error {
	if err := ch.cancel(); err != nil || ch.whyKept() == "" {
		return err
	}
	return ch.takeAll()
}

func (ch *channel) wantsMore() bool {
	return !ch.c.dispatch.Full() && (!ch.c.isPaused() || ch.queue.Vanishes())
}

// beginAuto subscribes, if more messages are wanted. Once a channel has met a
// backlog it keeps to the intake, since it cannot see what the rest of that holds.
func (ch *channel) beginAuto() error {
	if !ch.wantsMore() && !ch.queue.Vanishes() {
		return nil
	}
	in := &ch.intake
	if in.window == 0 {
		if whyFixed(&ch.queue) != "" { // it may have no way to stop, or get a backlog when it takes over
			in.window = intakeWindow
		} else if err := ch.lookAtBacklog(); err != nil {
			return err
		}
	}
	if in.window > 0 {
		if err := ch.qos(in.window); err != nil {
			return err
		}
	}
	return ch.consume()
}

// lookAtBacklog takes the queue's first message, and gives the intake a window
// unless all the rest would fit under the marks, at that size.
func (ch *channel) lookAtBacklog() error {
	_, waiting := ch.c.dispatch.Load()
	raw, ok, err := ch.amqp.Get(ch.queue.Name, true)
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	} else if !ok {
		return nil
	}
	backlog, size := int64(raw.MessageCount)+1, sizeOf(&raw)
	if int64(waiting)+backlog > markCount || backlog*int64(size) > markBytes {
		ch.intake.window = ch.windowFor(size)
	}
	if ch.push(&delivery{ch: ch, raw: raw}) {
		ch.signal()
	}
	return nil
}
