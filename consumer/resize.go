package consumer

import (
	"time"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/window"
)

const (
	// The window is reviewed often after a change, and less often while it stays the same.
	firstReview, slowestReview = 10 * time.Millisecond, 250 * time.Millisecond

	// The round trip is measured often only while a longer one could be starving
	// the workers, since acks wait for the reply.
	oftenMeasure, seldomMeasure = 500 * time.Millisecond, 10 * time.Second

	// Acks are delayed for the window to fill, until nothing has arrived for
	// fillGap, or for fillLimit in all. Two round trips are added to each.
	fillGap, fillLimit = 5 * time.Millisecond, 100 * time.Millisecond

	// After a window that would not fill, the wait before the next try doubles up to this.
	maxRetryDelay = 2 * time.Second

	// maxHeldRequeues keeps a handler that requeues everything from growing the
	// window, and with it the rate of redeliveries.
	maxHeldRequeues = 32
)

// A sizer changes a channel's window as the controller says. It runs on the channel's goroutine.
type sizer struct {
	m          *manualReader
	controller window.Controller
	timer      *time.Timer // for the next review
	period     time.Duration
	wasIdle    bool // at the last review
	retryDelay time.Duration
	retryAt    time.Time

	// Guarded by acker.mu.
	arrived, arrivedBytes int  // since the last review
	idle                  bool // the timer is off until the next delivery
	filling               bool // fill is waiting
}

// arrive counts a delivery. Call it with acker.mu held.
func (s *sizer) arrive(size int) {
	if s.arrived, s.arrivedBytes = s.arrived+1, s.arrivedBytes+size; s.idle {
		s.idle = false
		s.timer.Reset(firstReview)
	}
	if s.filling && s.m.windowFull() {
		chans.Signal(s.m.wake)
	}
}

// review gives the controller the latest measurements, and resizes if it says so.
func (s *sizer) review() (err error) {
	m, size := s.m, s.m.window.size
	o := m.epoch.Observe()
	if s.wasIdle { // that time was not spent on work
		o.Elapsed = min(o.Elapsed, firstReview)
	}
	o.RoundTrip = min(m.trips.latest, m.trips.previous) // which ignores a single slow reply
	o.Held += m.c.runner.Copies.Load() + int(m.unreadable.held.Load()+min(m.requeues.Load(), maxHeldRequeues))
	m.acks.mu.Lock()
	arrived, held, full := s.arrived, m.acks.ledger.Len(), m.windowFull()
	older := held - m.acks.ledger.Above(m.window.floor)
	o.Size, s.wasIdle = s.arrivedBytes/max(arrived, 1), arrived == 0 && held == 0 && m.ended != nil
	s.arrived, s.arrivedBytes, s.idle = 0, 0, s.wasIdle
	m.acks.mu.Unlock()
	if s.controller = s.controller.Next(o); s.wasIdle || m.c.closing() {
		return nil
	}

	// The broker does not count what an old subscription holds against the new
	// one, so the sum is bounded here, at twice the largest window.
	want, most := s.controller.Window(), s.controller.MaxWindow()
	allowed := min(want, most-older)
	switch since := time.Since(m.trips.at); {
	case m.hasExcess():
		err = m.requeueExcess()
	case m.ended == nil:
		err = m.subscribeIfRoom()
	case time.Now().Before(s.retryAt) && !full:
	case want < size && held > want:
		err = s.resize(want)
	case (allowed-size)*10 > max(size-o.Workers, 0) && (full || arrived >= size):
		err = s.resize(allowed)
	case since > seldomMeasure, since > oftenMeasure && o.Starved && want < most && arrived > 0:
		if err = m.acks.flush(0); err == nil {
			err = m.roundTrip()
		}
	}
	s.timer.Reset(s.period)
	if s.period = min(2*s.period, slowestReview); m.hasExcess() { // which began meanwhile
		s.timer.Reset(0)
	}
	return err
}

// resize subscribes again with a window of n. At a cancel, a quorum queue requeues what is
// in transit, out of order and counted as delivered. So it cancels only with the window full.
func (s *sizer) resize(n int) error {
	m := s.m
	defer chans.Signal(m.wake) // fill may have taken a signal that was not for it
	// A classic queue requeues nothing, so there a window that never fills can still shrink.
	if (n > m.window.size || !m.queue.Classic()) && !s.fill() {
		s.retryDelay = min(max(2*s.retryDelay, slowestReview), maxRetryDelay)
		s.retryAt = time.Now().Add(s.retryDelay)
		return m.acks.flush(0)
	}
	overlap := m.shouldOverlap()
	if !overlap {
		if err := m.cancel(); err != nil {
			return err
		}
	}
	if m.hasExcess() { // it must go back before any later message arrives
		return m.requeueExcess()
	}
	s.retryDelay, s.period = 0, firstReview
	m.setWindow(n)
	if overlap {
		return m.overlap(n)
	}
	if err := m.acks.flush(0); err != nil || m.c.closing() {
		return err
	}
	return m.consume(n)
}

// fill delays acks until the window is full, and reports whether it is.
// With a backlog smaller than the window it never will be.
func (s *sizer) fill() bool {
	m := s.m
	m.acks.mu.Lock()
	full := m.windowFull()
	m.acks.mu.Unlock()
	// What is on its way takes a round trip to arrive, and that time may have changed.
	if !full && m.roundTrip() != nil {
		return false
	}
	trips := 2 * m.trips.latest
	limit, gap := time.Now().Add(fillLimit+trips), time.NewTimer(fillGap+trips)
	defer gap.Stop()
	for seen, due := 0, false; ; {
		m.acks.mu.Lock()
		closing := m.c.closing()
		full, giveUp := !closing && m.windowFull(), closing || m.acks.rounds.wanted // a Commit must not wait
		if due {
			giveUp, seen = giveUp || s.arrived == seen || time.Now().After(limit), s.arrived
		}
		s.filling = !full && !giveUp
		m.acks.mu.Unlock()
		if full || giveUp {
			return full
		}
		select {
		case <-m.wake:
			due = false
		case <-m.c.runner.Closing().Done():
		case <-gap.C:
			due = true
			gap.Reset(fillGap + trips)
		}
	}
}
