package engine

import (
	"fmt"
	"time"
)

// reason says why messages wait in the Scheduler. It is zero if none does, or if every worker is busy.
func (s *Scheduler) reason() Reason {
	if s.stopped() {
		return Reasonf("drain", "shutting down: nothing new starts, and %d still running", s.active.n)
	}
	s.request.now = s.now()
	for _, g := range s.gates.all {
		if reason := g.Reason(&s.request); reason.Word != "" {
			return reason
		}
	}
	if s.meter.idle == 0 || s.ready.len > 0 || s.backlog.count+s.backlog.delayed == 0 {
		return Reason{}
	}
	if reason := s.holdReason(); reason.Word != "" {
		return reason
	}
	return s.whyNoneIsReady(nil)
}

// whyNoneIsReady names the key that holds up the most messages, or else the waits in place. With a nil Epoch it looks at all.
func (s *Scheduler) whyNoneIsReady(in *Epoch) Reason {
	var longest fifo
	for _, behind := range s.keys {
		if behind.len > longest.len && (in == nil || behind.head.epoch == in) {
			longest = behind
		}
	}
	if longest.len == 0 {
		return Reasonf("retry", "messages that were put off wait here to run again: %d in all", s.backlog.delayed)
	}
	key := longest.head.key
	text := fmt.Sprintf("messages wait for an earlier one of their key: %d behind key %.100q", longest.len, key)
	for t, w := range longest.head.epoch.waits {
		if left := max(t.Due-s.now(), 0).Round(time.Second); t.key == key && (left > 0 || t.state == Delayed) {
			return Reasonf("key", "%s, whose message %q was %v and runs again in %v", text, w.next.envelope.ID, w.cause, left)
		}
	}
	return Reason{Word: "key", Text: text + ", whose message is being handled or dead-lettered"}
}

// Stall returns why e makes no progress, if its messages have all waited in place, or behind such a wait, for
// StalledAfter. It is for one of several sources whose window is full. The Scheduler notices only if all are.
func (e *Epoch) Stall(window int) Reason {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.handedOut.n+e.held.len > 0 || len(e.waits) == 0 || s.now()-e.waitingSince < StalledAfter {
		return Reason{}
	}
	for t := s.ready.head; t != nil; t = t.next {
		if t.epoch == e {
			return Reason{}
		}
	}
	reason := s.whyNoneIsReady(e)
	reason.Text += windowFullText(window)
	reason.Err = windowFullError(reason.Text)
	return reason
}

func windowFullText(window int) string {
	return fmt.Sprintf("; the window of %d is full, so no other message can arrive", window)
}
