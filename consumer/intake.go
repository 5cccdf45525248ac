package consumer

import (
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// The dispatcher is full at these.
	markCount, markBytes = 1000, 16 << 20

	// The intake's window is intakeWindow, or what makes intakeBytes. No more is
	// taken when it stops, so that is also how far the marks can be passed.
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
// the dispatcher gets it. Until then a crash does not lose the message.
type intake struct {
	window int         // 0 for no-ack; changed only between subscriptions
	taken  int         // since the handlers last fell behind, up to fastWindow
	batch  []*delivery // reused by take

	// Guarded by channel.mu.
	held            []*delivery // not acked yet
	bytes           int         // of held
	last            uint64      // the latest delivery tag
	excess          bool        // what arrives is thrown away, to be handed back
	sample, sampled int         // the number and the bytes of the latest arrivals
	size            int         // the mean of the last whole sample; 0 if there is none
}

// windowFor returns the intake's window for messages of that size.
func (ch *channel) windowFor(size int) int {
	most := intakeWindow
	if ch.intake.taken == fastWindow && whyFixed(&ch.queue) == "" && ch.whyKept() == "" {
		most = fastWindow
	}
	return min(max(intakeBytes/max(size, 1), 2), most)
}

func (ch *channel) receiveAuto(deliveries <-chan amqp.Delivery) {
	if ch.intake.window == 0 {
		for raw := range deliveries {
			if full := ch.push(&delivery{ch: ch, raw: raw}); full {
				ch.signal()
			}
		}
		return
	}
	why := ch.whyKept()
	for raw := range deliveries {
		if over := ch.hold(&delivery{ch: ch, raw: raw}, why == ""); over && why != "" {
			ch.c.log.Warn("this consumer holds more than 32 MiB of unacked messages; to hold less, use Manual mode with a small window", "reason", why)
		}
	}
}

// hold keeps a delivery for take, and reports whether it is past intakeLimit. If
// bounded, it then belongs to the excess.
func (ch *channel) hold(d *delivery, bounded bool) (over bool) {
	in, size := &ch.intake, sizeOf(&d.raw)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	in.last = d.raw.DeliveryTag
	over = in.bytes >= intakeLimit && len(in.held) >= 2
	if over && bounded && !in.excess {
		in.excess, in.sample, in.sampled = true, 0, 0 // the next window must suit these
		ch.signal()
	}
	if in.sample, in.sampled = in.sample+1, in.sampled+size; in.sample == sampleSize {
		in.size, in.sample, in.sampled = in.sampled/sampleSize, 0, 0
	}
	if in.excess {
		return true
	}
	if in.held, in.bytes = append(in.held, d), in.bytes+size; len(in.held) == 1 || len(in.held) == in.window {
		ch.signal()
	}
	return over
}

// intakeState returns how many deliveries are held, whether there is an excess,
// and whether the window has become much too small.
func (ch *channel) intakeState() (held int, excess, outgrown bool) {
	in := &ch.intake
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return len(in.held), in.excess, in.size > 0 && ch.windowFor(in.size) >= 4*in.window
}

func (ch *channel) takeIfRoom() error {
	if ch.c.dispatch.Full() {
		return nil
	}
	_, waiting := ch.c.dispatch.Load()
	return ch.take(max(markCount+ch.c.cfg.BatchSize-1-waiting, 1), intakeBytes)
}

func (ch *channel) takeAll() error { return ch.take(math.MaxInt, math.MaxInt) }

// take acks held deliveries until it has n or maxBytes, and gives them to the dispatcher
// once the broker has processed that. Any sooner, a lost connection would repeat them.
func (ch *channel) take(n, maxBytes int) error {
	in, bytes := &ch.intake, 0
	batch := in.batch[:0]
	ch.mu.Lock()
	for _, d := range in.held[:min(n, len(in.held))] {
		if bytes >= maxBytes {
			break
		}
		batch, bytes = append(batch, d), bytes+sizeOf(&d.raw)
	}
	in.held, in.bytes = slices.Delete(in.held, 0, len(batch)), in.bytes-bytes
	ch.mu.Unlock()
	if in.batch = batch; len(batch) == 0 {
		return nil
	}
	defer clear(batch)

	err := ch.amqp.Ack(batch[len(batch)-1].raw.DeliveryTag, true)
	if err != nil {
		return err
	}
	if err = ch.qos(in.window); err != nil {
		ch.c.log.Warn("the channel ended while messages were being acked in Auto mode, so they may be lost", "messages", len(batch))
		return err
	}
	for _, d := range batch {
		ch.push(d)
	}
	in.taken = min(in.taken+len(batch), fastWindow)
	ch.signal() // more may be held, or the dispatcher be full
	return nil
}

// stopIntake ends the subscription, and sizes the next one. Of what is held it
// takes one batch. If there is an excess, the rest goes back with that.
func (ch *channel) stopIntake(wanted bool) error {
	in := &ch.intake
	if err := ch.cancel(); err != nil {
		return err
	}
	ch.mu.Lock()
	size := max(in.size, in.sampled/max(in.sample, 1), in.bytes/max(len(in.held), 1))
	in.size, in.sample, in.sampled = 0, 0, 0
	excess := in.excess
	ch.mu.Unlock()
	if !wanted {
		in.taken = 0
	}
	if size > 0 {
		in.window = ch.windowFor(size)
	}
	ch.signal()
	if err := ch.take(intakeWindow, intakeBytes); err != nil || !excess {
		return err
	}
	return ch.returnHeld()
}

// returnHeld hands back what the intake holds, and its excess, after a cancel.
func (ch *channel) returnHeld() error {
	in := &ch.intake
	ch.mu.Lock()
	last := in.last
	in.held, in.bytes, in.excess = nil, 0, false
	ch.mu.Unlock()
	return ch.amqp.Nack(last, true, true) // one frame keeps their order
}
