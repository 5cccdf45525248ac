package consumer

import (
	"time"

	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
)

const (
	// The controller looks often after a change, and less as things stay the same.
	firstLook = 10 * time.Millisecond
	lastLook  = 250 * time.Millisecond

	// The round trip is measured often only while a longer one could be starving
	// the workers, since acks wait for the reply.
	oftenProbe  = 500 * time.Millisecond
	seldomProbe = 10 * time.Second

	// Acks are held back for the window to fill until nothing has arrived for
	// fillLull, or for fillLimit in all; two round trips are added to each.
	fillLull  = 5 * time.Millisecond
	fillLimit = 100 * time.Millisecond

	// After a window that would not fill, the wait before the next try doubles up to this.
	maxRefill = 2 * time.Second

	// maxHeldRequeues keeps a handler that requeues everything from growing the
	// window, and with it the rate at which messages go round.
	maxHeldRequeues = 32
)

// whyFixed says why a queue cannot be subscribed to anew, or returns "".
func whyFixed(q *topology.Found) string {
	switch {
	case q.Vanishes():
		return "is deleted when it has no consumer"
	case q.SingleActive():
		return "has a single active consumer"
	case !q.Verified:
		return "has arguments that ackq cannot check"
	}
	return ""
}

// A sizer applies the controller to one channel, on the goroutine that owns it.
type sizer struct {
	controller window.Controller
	timer      *time.Timer
	period     time.Duration
	slept      bool

	trips  [2]time.Duration // the latest round trips
	probed time.Time

	refill  time.Duration
	nextTry time.Time

	// The bound on bytes. channel.mu guards the last three.
	least  int
	tally  window.Tally
	excess excess
	noRoom bool // unsubscribed until enough of what is in hand is done
}

// plan sets the channel's first window, and returns its sizer if that may change.
func (ch *channel) plan() *sizer {
	c := ch.c
	why := whyFixed(&ch.queue)
	if why != "" || !c.limits.Adaptive() {
		if c.limits.Adaptive() && c.limits.Asked {
			c.log.Warn("the window is fixed, although Config.Prefetch is adaptive", "reason", "the queue "+why)
		}
		ch.setWindow(c.limits.Blind(c.cfg.slots()))
		return nil
	}
	// As small as will do: a slow consumer must not begin by hoarding.
	first := c.cfg.slots()
	if !c.running.Load() { // there is no telling how many a caller of Next wants
		first = c.limits.Blind(first)
	}
	first = c.limits.Clamp(first)
	ch.setWindow(first)
	c.dispatch.Observe(ch.epoch) // what came before belongs to another channel
	controller := window.NewController(c.limits, c.cfg.slots(), first)
	return &sizer{
		controller: controller, timer: time.NewTimer(firstLook), period: firstLook,
		least: controller.Least(), tally: window.NewTally(c.limits, ch.ledger.Open),
	}
}

func (ch *channel) setWindow(n int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.window = n
	// A small part of what the workers do not need, so the broker always has room to send.
	ch.batch = min(ch.c.cfg.AckBatch, max((n-ch.c.cfg.slots())/4, 1))
	ch.c.window.Store(int32(n))
}

// qos sets the window of the next subscription, and times the round trip.
func (ch *channel) qos(n int) error {
	asked := time.Now()
	err := ch.amqp.Qos(n, 0, false)
	if s := ch.sizer; s != nil {
		trip := time.Since(asked)
		if s.trips[1] = s.trips[0]; s.probed.IsZero() {
			s.trips[1] = trip
		}
		s.trips[0], s.probed = trip, time.Now()
	}
	return err
}

// roundTrip disregards a single slow reply.
func (s *sizer) roundTrip() time.Duration { return min(s.trips[0], s.trips[1]) }

// review feeds the controller, and resizes if it says so.
func (ch *channel) review() error {
	s := ch.sizer
	o := ch.c.dispatch.Observe(ch.epoch)
	if s.slept { // which was no time spent on the work
		o.Elapsed = min(o.Elapsed, firstLook)
	}
	ch.mu.Lock()
	arrived, held, older := ch.arrived, ch.ledger.Len(), ch.ledger.Len()-ch.ledger.Above(ch.floor)
	o.Size, o.RoundTrip = ch.arrivedBytes/max(arrived, 1), s.roundTrip()
	o.Held += ch.copies + ch.unreadable.held + min(ch.requeues, maxHeldRequeues)
	ch.arrived, ch.arrivedBytes = 0, 0
	excess := s.excess.first != 0
	asleep := arrived == 0 && held == 0 && ch.ended != nil
	ch.asleep = asleep // until the next delivery
	full := ch.full()
	ch.mu.Unlock()
	s.controller, s.slept = s.controller.Next(o), asleep
	if asleep || ch.c.life.open.Err() != nil {
		return nil
	}

	// The broker does not count what an old subscription holds against the new
	// one, so the sum is bounded here, at twice the largest window.
	want, most := s.controller.Window(), s.controller.Most()
	roomy := min(want, most-older)
	var err error
	switch now, since := time.Now(), time.Since(s.probed); {
	case excess:
		err = ch.handBack()
	case ch.ended == nil:
		err = ch.subscribeIfRoom()
	case now.Before(s.nextTry) && !full:
	case want < ch.window && held > want:
		err = ch.resize(want)
	case (roomy-ch.window)*10 > max(ch.window-o.Workers, 0) && (full || arrived >= ch.window):
		err = ch.resize(roomy)
	case since > seldomProbe, since > oftenProbe && o.Starved && want < most && arrived > 0:
		if err = ch.flush(0); err == nil {
			err = ch.qos(ch.window)
		}
	}
	s.timer.Reset(s.period)
	s.period = min(2*s.period, lastLook)
	if ch.hasExcess() { // which began meanwhile
		s.timer.Reset(0)
	}
	return err
}

// full reports that the broker may send no more, and so that nothing is in
// transit. Call it with mu held.
func (ch *channel) full() bool { return ch.ledger.Above(ch.floor) >= ch.window }

// resize subscribes anew with a window of n. A quorum queue requeues what is in
// transit at a cancel, out of order and counted as delivered, so it does that
// only with the window full.
func (ch *channel) resize(n int) error {
	s := ch.sizer
	// A classic queue requeues nothing, so it can shed a window that never fills.
	if (n > ch.window || !ch.queue.Classic()) && !ch.fill() {
		s.refill = min(max(2*s.refill, lastLook), maxRefill)
		s.nextTry = time.Now().Add(s.refill)
		ch.signal() // fill may have taken a wake-up that was not for it
		return ch.flush(0)
	}
	if err := ch.cancel(); err != nil {
		return err
	}
	if ch.hasExcess() { // it must go back before any later message arrives
		return ch.handBack()
	}
	s.refill, s.period = 0, firstLook
	ch.setWindow(n)
	ch.signal()
	if err := ch.flush(0); err != nil || ch.c.life.open.Err() != nil {
		return err
	}
	return ch.begin()
}

// fill holds back acks until the window is full, and reports whether it is.
// With a backlog smaller than the window it never will be.
func (ch *channel) fill() bool {
	ch.mu.Lock()
	full := ch.full()
	ch.mu.Unlock()
	// What is on its way takes a round trip to arrive, and that may have changed.
	if !full && ch.qos(ch.window) != nil {
		return false
	}
	trips := 2 * ch.sizer.trips[0]
	limit, lull := time.Now().Add(fillLimit+trips), time.NewTimer(fillLull+trips)
	defer lull.Stop()
	for seen, due := 0, false; ; {
		ch.mu.Lock()
		open := ch.c.life.open.Err() == nil
		full, giveUp := open && ch.full(), !open || ch.wanted // a Commit does not wait
		if due {
			giveUp, seen = giveUp || ch.arrived == seen || time.Now().After(limit), ch.arrived
		}
		ch.filling = !full && !giveUp
		ch.mu.Unlock()
		if full || giveUp {
			return full
		}
		select {
		case <-ch.wake:
			due = false
		case <-ch.c.life.open.Done():
		case <-lull.C:
			due = true
			lull.Reset(fillLull + trips)
		}
	}
}
