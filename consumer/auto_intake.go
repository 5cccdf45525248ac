package consumer

import (
	"math"
	"slices"
	"sync"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
)

const (
	// The intake's window is intakeWindow, or what makes intakeBytes. No more is
	// taken when it stops, so that is also how far the backlog can pass its limits.
	intakeWindow, intakeBytes = 500, 8 << 20

	// fastWindow replaces intakeWindow once the handlers have kept up with as many.
	fastWindow = 2000

	// intakeLimit is where larger messages than expected become an excess.
	intakeLimit = 32 << 20

	// sampleSize is how many arrivals must show that the window is too small.
	sampleSize = 64
)

// An intake takes a backlog in Auto mode. It subscribes with a window, which bounds
// what the broker sends however slow this process is, and acks each message before
// the Scheduler gets it. Until then a crash does not lose the message.
type intake struct {
	window int             // 0 for no-ack; changed only between subscriptions
	taken  int             // since the handlers last fell behind, up to fastWindow
	batch  []*autoDelivery // reused by take

	mu              sync.Mutex
	held            []*autoDelivery // not acked yet
	bytes           int             // of held
	last            uint64          // the latest delivery tag
	excess          bool            // what arrives is thrown away, and later requeued
	sample, sampled int             // the number and the bytes of the latest arrivals
	size            int             // the mean of the last whole sample; 0 if there is none
}

// windowFor returns the intake's window for messages of that size.
func (a *autoReader) windowFor(size int) int {
	most := intakeWindow
	if a.intake.taken == fastWindow && whyFixed(&a.queue) == "" && a.whyNoRequeue() == "" {
		most = fastWindow
	}
	return min(max(intakeBytes/max(size, 1), 2), most)
}

// hold keeps a delivery for take, and reports whether it is past intakeLimit. If it is,
// and mayRequeue is set, it belongs to the excess.
func (a *autoReader) hold(d *autoDelivery, mayRequeue bool) (over bool) {
	in, size := &a.intake, field.DeliverySize(&d.raw)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.last = d.raw.DeliveryTag
	over = in.bytes >= intakeLimit && len(in.held) >= 2
	if over && mayRequeue && !in.excess {
		in.excess, in.sample, in.sampled = true, 0, 0 // the next window must suit these
		chans.Signal(a.wake)
	}
	if in.sample, in.sampled = in.sample+1, in.sampled+size; in.sample == sampleSize {
		in.size, in.sample, in.sampled = in.sampled/sampleSize, 0, 0
	}
	if in.excess {
		return true
	}
	if in.held, in.bytes = append(in.held, d), in.bytes+size; len(in.held) == 1 || len(in.held) == in.window {
		chans.Signal(a.wake)
	}
	return over
}

// intakeState returns how many deliveries are held, whether there is an excess,
// and whether the window has become much too small.
func (a *autoReader) intakeState() (held int, excess, tooSmall bool) {
	in := &a.intake
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.held), in.excess, in.size > 0 && a.windowFor(in.size) >= 4*in.window
}

func (a *autoReader) takeIfRoom() error {
	if a.c.runner.Scheduler.Full() {
		return nil
	}
	_, waiting := a.c.runner.Scheduler.Load()
	return a.take(max(engine.HighCount+a.c.cfg.BatchSize-1-waiting, 1), intakeBytes)
}

func (a *autoReader) takeAll() error { return a.take(math.MaxInt, math.MaxInt) }

// take acks held deliveries until it has n or maxBytes, and gives them to the Scheduler
// once the broker has processed that. Any sooner, a lost connection would repeat them.
func (a *autoReader) take(n, maxBytes int) error {
	in, bytes := &a.intake, 0
	batch := in.batch[:0]
	in.mu.Lock()
	for _, d := range in.held[:min(n, len(in.held))] {
		if bytes >= maxBytes {
			break
		}
		batch, bytes = append(batch, d), bytes+field.DeliverySize(&d.raw)
	}
	in.held, in.bytes = slices.Delete(in.held, 0, len(batch)), in.bytes-bytes
	in.mu.Unlock()
	if in.batch = batch; len(batch) == 0 {
		return nil
	}
	defer clear(batch)

	err := a.amqp.Ack(batch[len(batch)-1].raw.DeliveryTag, true)
	if err != nil {
		return err
	}
	if err = a.roundTrip(); err != nil {
		a.c.log.Warn("the channel ended while messages were being acked in Auto mode, so they may be lost", "messages", len(batch))
		return err
	}
	for _, d := range batch {
		a.push(d)
	}
	in.taken = min(in.taken+len(batch), fastWindow)
	chans.Signal(a.wake) // more may be held, or the Scheduler be full
	return nil
}

// stopIntake ends the subscription, and sizes the next one. Of what is held it
// takes one batch. If there is an excess, the rest goes back with that.
func (a *autoReader) stopIntake(wanted bool) error {
	in := &a.intake
	if err := a.cancel(); err != nil {
		return err
	}
	in.mu.Lock()
	size := max(in.size, in.sampled/max(in.sample, 1), in.bytes/max(len(in.held), 1))
	in.size, in.sample, in.sampled = 0, 0, 0
	excess := in.excess
	in.mu.Unlock()
	if !wanted {
		in.taken = 0
	}
	if size > 0 {
		in.window = a.windowFor(size)
	}
	chans.Signal(a.wake)
	if err := a.take(intakeWindow, intakeBytes); err != nil || !excess {
		return err
	}
	return a.requeueHeld()
}

// requeueHeld returns what the intake holds, and its excess, to the queue after a cancel.
func (a *autoReader) requeueHeld() error {
	in := &a.intake
	in.mu.Lock()
	last := in.last
	in.held, in.bytes, in.excess = nil, 0, false
	in.mu.Unlock()
	return a.amqp.Nack(last, true, true) // one frame keeps their order
}

func (a *autoReader) deliveries() (received bool, unacked int) {
	in := &a.intake
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.last > 0, len(in.held)
}
