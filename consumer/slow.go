package consumer

import "time"

// warnIfNearTimeout logs a message that has used four fifths of the ack timeout, and sets
// timer for the first moment at which that can be so again.
func (m *manualReader) warnIfNearTimeout(timer *time.Timer) {
	timeout := m.timeout.after
	if timeout == 0 {
		return
	}
	held, warnAt := max(m.longestHeld()), timeout-timeout/5
	if held < warnAt {
		timer.Reset(warnAt - held)
		return
	}
	timer.Reset(timeout - warnAt)
	details := []any{"timeout", timeout, "held", held.Round(time.Millisecond)}
	if id, running := m.longestRunning(); running > 0 {
		details = append(details, "longest_running_id", id, "running", running.Round(time.Millisecond))
	}
	m.c.log.Warn("a message is near the broker's ack timeout, which interrupts all the handlers of this queue; "+
		"raise QueueOptions.AckTimeout (the queue's x-consumer-timeout, or else the broker's consumer_timeout)", details...)
}

// longestRunning returns the ID of the message that has been in its handler the longest, if any is.
func (m *manualReader) longestRunning() (id string, running time.Duration) {
	for _, u := range m.epoch.Unfinished() {
		if !u.Stale && u.Running > running {
			id, running = rawOf(u.From).MessageId, u.Running
		}
	}
	return id, running
}
