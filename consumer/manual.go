package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/ledger"
)

// A manualReader reads one channel in Manual mode. Delivery tags mean something
// only on their channel, so its Envelopes go stale with that.
type manualReader struct {
	*channel
	epoch      *engine.Epoch
	acks       acker
	window     prefetchWindow
	sizer      *sizer          // nil if the window is fixed
	suspects   *suspectsSource // nil without crash protection
	unreadable unreadables
	opened     time.Time
	order      tagOrder
	pushed     bool // it has had a delivery; only push uses this

	// Messages that are neither in the Scheduler nor settled, for Status and the sizer.
	requeues, early, overdueCopies atomic.Int32
}

func newManualReader(ch *channel) *manualReader {
	c := ch.c
	if err := c.cfg.checkWaits(ch.timeout.after); err != nil {
		c.log.Warn("the queue's own ack timeout is too short for the retries, so it will interrupt their waits", "timeout", ch.timeout.after, "error", err)
	}
	m := &manualReader{channel: ch, epoch: c.runner.Scheduler.Begin(c.cfg.rules(ch.timeout.after)), opened: time.Now()}
	m.acks.ch, m.acks.timer = ch, time.NewTimer(c.cfg.AckDelay)
	m.order.changed.L = &m.order.mu
	m.initWindow()
	return m
}

func (m *manualReader) subscribe() (err error) {
	if m.suspects, err = newSuspectsSource(m); err != nil {
		return err
	} else if m.shouldRace() {
		return m.raceConsume(m.window.size)
	}
	return m.consume(m.window.size)
}

func (m *manualReader) receive(deliveries <-chan amqp.Delivery) {
	defer m.order.setOverlapping(false)
	why := "the window is fixed"
	if m.sizer != nil {
		why = m.whyNoRequeue()
	}
	warned := false
	for raw := range deliveries {
		d := &delivery{m: m, raw: raw}
		m.order.lock(raw.DeliveryTag)
		over := m.admit(&d.raw, !warned, why == "")
		if !over || why != "" {
			m.push(d)
		} else if m.suspects != nil { // so that its return is not taken for a crash
			m.source.returns.unexplained(&d.raw)
		}
		m.order.unlock()
		if over && why != "" {
			warned = true
			m.c.log.Warn("this consumer holds more than 64 MiB of messages; to hold less, set a smaller window in Config.Prefetch", "reason", why)
		}
	}
}

// push gives d to the Scheduler, unless it is a probe, is unreadable, hangs its handlers, or is not due yet.
func (m *manualReader) push(d *delivery) {
	probe := m.source.partition.isProbe(&d.raw)
	m.source.partition.restoreKey(&d.raw)
	m.source.partition.restoreAttempts(&d.task, &d.raw)
	from := m.suspects.watch(d, !m.pushed)
	if !m.pushed && m.c.cfg.Key != nil && (d.raw.Redelivered || d.task.Watcher != nil) {
		reason := engine.Reason{Word: "handover", Text: "it has just taken over, and gives the previous consumer's handlers half a second to stop"}
		time.AfterFunc(engine.HandoverDelay, m.epoch.Hold(engine.Hold{Reason: reason}))
	}
	m.pushed = true
	if probe {
		m.acks.record(d, ledger.Ack)
	} else if cause := field.Unreadable(d.raw.Headers); cause != nil {
		d.rejectUnreadable(cause)
	} else if !m.deadLetterIfHanging(&d.task, from) && !d.delayIfEarly(from) {
		m.epoch.Push(&d.task, from)
	}
}

func (m *manualReader) serve() error {
	if m.suspects != nil && m.c.runner.Add(m.suspects) == nil {
		defer m.c.runner.Remove(m.suspects)
	}
	err := m.afterTimeout(m.loop())
	if err == nil || errors.Is(err, errPaused) || !m.c.closing() {
		return err
	}
	if active, _ := m.c.runner.Scheduler.Load(); active > 0 || m.c.runner.Copies.Load() > 0 || m.acks.unconfirmed() {
		m.source.lostErr = fmt.Errorf("consumer: the channel was lost during the drain, so some handled messages may be delivered again: %w", err)
	}
	return err
}

// loop sends verdicts until the channel is lost, a pause unsubscribes, or the drain is over.
func (m *manualReader) loop() error {
	var resize <-chan time.Time
	if m.sizer != nil {
		resize = m.sizer.timer.C
	}
	var suspectsDone <-chan struct{}
	if m.suspects != nil {
		suspectsDone = m.suspects.done
	}
	deadline := time.NewTimer(0)
	if !m.timeout.enforced {
		deadline.Stop()
	}
	defer deadline.Stop()
	nearDeadline := time.NewTimer(0)
	defer nearDeadline.Stop()
	handBack := m.handBackTicks()
	var pause pauseDrain
	defer pause.end()
	for changed, last := pause.update(m), false; !last; {
		var err error
		select {
		case <-m.wake:
			err = m.acks.sendWanted()
		case <-m.acks.timer.C:
			err = m.acks.flush(0)
		case <-resize:
			err = m.sizer.review()
		case <-deadline.C:
			err = m.checkDeadline(deadline)
		case <-nearDeadline.C:
			m.warnIfNearTimeout(nearDeadline)
		case <-handBack:
			m.handBackLate()
		case <-changed:
			changed = pause.update(m)
		case <-pause.noHandlers:
			pause.noHandlers, pause.noCopies = nil, m.c.runner.Copies.WhenZero()
		case <-pause.noCopies:
			err = cmp.Or(m.sendLastAcks(), errPaused)
		case <-m.source.stop:
			err, last = m.sendLastAcks(), true
		case <-suspectsDone:
			if suspectsDone = nil; m.epoch.Context().Err() == nil { // otherwise it was halted, and stop follows
				return m.suspects.err
			}
		case <-m.ended:
			return m.failure()
		}
		if m.amqp.IsClosed() && (!last || err != nil) {
			return m.failure()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// A pauseDrain is a paused channel's wait for its handlers, and then for their copies. It holds
// the Epoch itself, so that a Resume cannot start a handler just as the channel is closed.
type pauseDrain struct {
	release              func() // nil unless it is waiting
	noHandlers, noCopies <-chan struct{}
}

// update begins the wait for handlers if the Consumer is paused, and ends it if not. Call it again when the result is closed.
func (p *pauseDrain) update(m *manualReader) <-chan struct{} {
	paused, changed := m.c.runner.Paused()
	if !paused || m.source.mustStay {
		p.end()
	} else if p.release == nil {
		p.release = m.epoch.Hold(engine.Hold{Reason: engine.PauseReason()})
		p.noHandlers = m.c.runner.Scheduler.WhenIdle()
	}
	return changed
}

func (p *pauseDrain) end() {
	if p.release != nil {
		p.release()
	}
	*p = pauseDrain{}
}

// sendLastAcks makes the Envelopes stale, and makes sure that closing the channel will lose no ack.
func (m *manualReader) sendLastAcks() error {
	m.epoch.End()
	return m.acks.flushForClose()
}

func (m *manualReader) release() {
	m.epoch.End()
	m.acks.close()
	if m.suspects != nil { // its messages go back first, so that a standby finds them
		m.suspects.close()
	}
}

func (m *manualReader) deliveries() (received bool, unacked int) {
	m.acks.mu.Lock()
	defer m.acks.mu.Unlock()
	return m.acks.ledger.Last() > 0, m.acks.ledger.Len()
}

func (m *manualReader) report(r *engine.Report) {
	m.acks.mu.Lock()
	unacked, noRoom := m.acks.ledger.Len(), m.window.noRoom
	r.WindowFull = m.windowFull()
	m.acks.mu.Unlock()
	if overdue := m.overdueCopies.Load(); overdue > 0 {
		r.State, r.Err = health.Stalled, m.c.copyErr()
		r.Reason = engine.Reasonf("copy", "the broker has not taken the retry or dead-letter copies of %d messages", overdue)
	}
	m.unreadable.report(r, unacked)

	active, waiting := m.c.runner.Scheduler.Load()
	idle, nextWaits := active < m.c.cfg.slots(), !m.c.runner.Running() && waiting == 0
	switch requeues, early, copies := m.requeues.Load(), m.early.Load(), m.c.runner.Copies.Load(); {
	case idle && requeues > 0:
		r.Hint = engine.Reasonf("retry", "requeued messages are held for up to a second before they go back: %d in all", requeues)
	case idle && early > 0:
		r.Hint = engine.Reasonf("retry", "retries that the broker sent back before they were due are held for up to a second: %d in all", early)
	case idle && copies > 0:
		r.Hint = engine.Reasonf("copy", "waiting for the broker to confirm retry or dead-letter copies: %d in all", copies)
	case (idle || nextWaits) && noRoom:
		r.Hint = engine.Reasonf("memory", "large messages with no verdict fill the memory for them; more arrive once those are down to 32 MiB")
	}
}
