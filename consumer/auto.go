package consumer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/link"
)

// stopAfter is how long a subscription with a window goes on after it should have ended.
// The handlers may catch up meanwhile. If not, the window fills, so nothing is in transit at the cancel.
const stopAfter = 100 * time.Millisecond

// An autoReader reads one channel in Auto mode, and keeps the Scheduler's backlog within its limits.
//
// Without acks only a cancel stops the broker, which sends all that it can until it has processed
// that. So no-ack is used only while the queue has no backlog. A backlog comes through the intake.
type autoReader struct {
	*channel
	epoch     *engine.Epoch
	intake    intake
	copyBytes atomic.Int64 // of the unreadable messages that are being dead-lettered
}

// An autoDelivery is a message that the broker no longer has.
type autoDelivery struct {
	task engine.Task
	a    *autoReader
	raw  amqp.Delivery
}

func (d *autoDelivery) Open(e *envelope.Envelope)       { header.FillEnvelope(e, &d.raw, d.a.queue.Name) }
func (*autoDelivery) HandOut() bool                     { return true }
func (*autoDelivery) Settle(envelope.Verdict, int) bool { return false }
func (*autoDelivery) Commit(context.Context) error      { return nil }
func (*autoDelivery) Origin() hook.Origin               { return hook.Origin{} }

func (*autoReader) release()              {}
func (*autoReader) report(*engine.Report) {}

// push gives d to the Scheduler, and wakes serve if the backlog is full.
func (a *autoReader) push(d *autoDelivery) {
	if cause := field.Unreadable(d.raw.Headers); cause != nil {
		a.deadLetterPartly(&d.raw, cause)
	} else if full := a.epoch.Push(&d.task, d); full {
		chans.Signal(a.wake)
	}
}

func (a *autoReader) receive(deliveries <-chan amqp.Delivery) {
	noAck, why := a.intake.window == 0, a.whyNoRequeue()
	for raw := range deliveries {
		if d := (&autoDelivery{a: a, raw: raw}); noAck {
			a.push(d)
		} else if over := a.hold(d, why == ""); over && why != "" {
			a.c.log.Warn("this consumer holds more than 32 MiB of unacked messages; to hold less, use Manual mode with a small window", "reason", why)
		}
	}
}

func (a *autoReader) serve() error {
	runner, mayRequeue := a.c.runner, a.whyNoRequeue() == ""
	var stop <-chan time.Time    // nil unless the intake's subscription should end
	var ackSoon <-chan time.Time // nil if what is held can go back instead, or there is no timeout
	if !mayRequeue {
		ackSoon = time.Tick(a.timeout.after / 2)
	}
	chans.Signal(a.wake) // a pause may have begun or ended since subscribe
	paused, changed := runner.Paused()
	for overdue := false; ; {
		select {
		case <-a.wake:
		case <-runner.Scheduler.Room():
		case <-changed:
			paused, changed = runner.Paused()
		case <-stop:
			overdue = true
		case <-ackSoon: // otherwise the broker's timeout would requeue them
			if err := a.takeAll(); err != nil {
				return err
			}
		case <-a.ended:
			return a.failure()
		case reason := <-a.closes:
			return link.CloseError(reason)
		case <-runner.Closing().Done():
			// A close alone would lose what is in transit without acks. What the
			// intake holds goes back at the close or, if that could harm it, is taken.
			if err := a.cancel(); err != nil || mayRequeue {
				return err
			}
			return a.takeAll()
		}

		held, excess, tooSmall := a.intakeState()
		wanted, full := a.wantsMore(), held == a.intake.window
		mayCancel := full || mayRequeue // unless the window is full, a quorum queue may requeue what is in transit
		grow := wanted && tooSmall && mayCancel

		var err error
		switch {
		case a.ended == nil:
			err = a.whileUnsubscribed(held, wanted)
		case a.queue.DeletedWhenUnused(), wanted && !excess && !grow: // the subscription goes on
			stop, overdue, err = nil, false, a.takeIfRoom()
		case a.intake.window == 0: // no-ack
			err = a.cancel()
		case excess, grow && full, overdue && (mayCancel || paused):
			stop, overdue, err = nil, false, a.stopIntake(wanted)
		case stop == nil:
			stop = time.After(stopAfter)
		}
		if err != nil {
			return err
		}
	}
}

// whileUnsubscribed deals with what the last subscription left, and then begins the next.
func (a *autoReader) whileUnsubscribed(held int, wanted bool) error {
	switch {
	case wanted && held == 0:
		return a.subscribe()
	case wanted:
		return a.takeIfRoom()
	case held > 0 && a.whyNoRequeue() == "": // another consumer may have room
		return a.requeueHeld()
	}
	return nil
}

func (a *autoReader) wantsMore() bool {
	paused, _ := a.c.runner.Paused()
	return !a.c.runner.Scheduler.Full() && (!paused || a.queue.DeletedWhenUnused())
}

// subscribe does nothing unless more messages are wanted. Once a channel has found a
// backlog it always uses the intake, since it cannot see the sizes of the rest.
func (a *autoReader) subscribe() error {
	switch {
	case !a.wantsMore() && !a.queue.DeletedWhenUnused():
		return nil
	case a.intake.window > 0:
	case whyFixed(&a.queue) != "": // it may have no way to stop, or get a backlog when it takes over
		a.intake.window = intakeWindow
	default:
		if err := a.checkBacklog(); err != nil {
			return err
		}
	}
	return a.consume(a.intake.window)
}

// checkBacklog takes the queue's first message. It gives the intake a window,
// unless the whole queue would fit in the Scheduler's backlog at that size.
func (a *autoReader) checkBacklog() error {
	_, waiting := a.c.runner.Scheduler.Load()
	var raw amqp.Delivery
	var ok bool
	err := a.calls.call(func() (err error) {
		raw, ok, err = a.amqp.Get(a.queue.Name, true)
		return err
	})
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	} else if !ok {
		return nil
	}
	backlog, size := int64(raw.MessageCount)+1, field.DeliverySize(&raw)
	if int64(waiting)+backlog > engine.HighCount || backlog*int64(size) > engine.HighBytes {
		a.intake.window = a.windowFor(size)
	}
	a.push(&autoDelivery{a: a, raw: raw})
	return nil
}
