package consumer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ackq/ackq/health"
)

var errSlowCopy = errors.New("the broker is slow to confirm a retry or dead-letter copy")

// Status returns the present state of the Consumer, and its counters.
func (c *Consumer) Status() health.Status {
	c.mu.Lock()
	s, ch, paused := health.Status{State: c.state, Err: c.err}, c.channel, c.paused
	c.mu.Unlock()
	s.Window = int(c.window.Load())
	if paused && s.State < health.Draining {
		s.State, s.Err = health.Paused, nil
	}
	switch s.State {
	case health.Subscribing:
		if err := c.conn.Consume.Trouble(); err != nil {
			s.State, s.Err = health.Reconnecting, err
		}
	case health.Subscribed:
		s.Err = c.copier.Trouble()
		if _, stuck := ch.copyCounts(); stuck > 0 {
			s.State, s.Err = health.Stalled, c.copyTrouble()
			s.WaitingFor, s.Reason = "copy", fmt.Sprintf("the broker has not taken the retry or dead-letter copies of %d messages", stuck)
		} else if err := ch.guard.trouble(); err != nil {
			s.State, s.Err = health.Stalled, err
		} else if err := c.dispatch.Tripped(); err != nil {
			s.State, s.Err = health.Paused, err
		}
		ch.reportUnreadable(&s)
	}
	if s.Err == nil && s.State < health.Draining {
		s.Err = c.conn.Renewal()
	}
	subscribed := s.State == health.Subscribed // Complete can make it Stuck or Stalled
	if s = c.dispatch.Complete(s, c.conn.Publish.Trouble()); s.Reason == "" && subscribed {
		s.WaitingFor, s.Reason = ch.reason(s.Active < c.cfg.slots(), !c.running.Load() && s.Waiting == 0)
	}
	return s
}

// reason says what the messages that the dispatcher does not have are waiting for.
// nextWaits is whether a call of Next would have to wait.
func (ch *channel) reason(idle, nextWaits bool) (word, reason string) {
	ch.mu.Lock()
	requeues, copies, noRoom := ch.requeues, ch.copies, ch.sizer != nil && ch.sizer.noRoom
	ch.mu.Unlock()
	switch g := ch.guard; {
	case g != nil && g.side.entering.Load() > 0:
		return "copy", fmt.Sprintf("messages that have often come back are copied to %q before they run", g.side.queue.Name)
	case g != nil && g.side.exiting.Load() > 0:
		return "copy", fmt.Sprintf("a worker waits for the broker to record in %q that a message has left its handler", g.side.queue.Name)
	case idle && requeues > 0:
		return "retry", fmt.Sprintf("requeued messages are held for up to a second before they go back: %d in all", requeues)
	case idle && ch.early.Load() > 0:
		return "retry", fmt.Sprintf("retries that the broker sent back before they were due are held for up to a second: %d in all", ch.early.Load())
	case idle && copies > 0:
		return "copy", fmt.Sprintf("waiting for the broker to confirm retry or dead-letter copies: %d in all", copies)
	case (idle || nextWaits) && noRoom:
		return "memory", "large messages with no verdict fill the memory for them; more arrive once those are down to 32 MiB"
	}
	return ch.standbyReason()
}

// windowFull reports whether the broker can send nothing more.
func (c *Consumer) windowFull() bool {
	c.mu.Lock()
	ch := c.channel
	c.mu.Unlock()
	if ch == nil || c.auto {
		return false
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.full()
}

// copyTrouble says why a copy is overdue.
func (c *Consumer) copyTrouble() error { return cmp.Or(c.copier.Trouble(), errSlowCopy) }

// report records a change of subscription. A shutdown's states outrank it.
func (c *Consumer) report(state health.State, ch *channel, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state >= health.Draining {
		c.state, c.err = state, nil
		return
	}
	c.channel = ch
	if c.state < health.Draining {
		c.state, c.err = state, err
	}
}
