package engine

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
)

// HandoverDelay is how long a source with keys waits after it has taken over. Another process
// may have just lost the same messages, and its handlers need time to see their contexts end.
const HandoverDelay = 500 * time.Millisecond

// keyOf recovers from a panic, since it runs on a source's goroutine.
func (s *Scheduler) keyOf(e *envelope.Envelope) string {
	if s.cfg.Key == nil {
		return ""
	}
	defer func() {
		if r := recover(); r != nil {
			s.cfg.Log.Error("Config.Key panicked, so the message is handled in no order", "id", e.ID, "error", fmt.Sprint(r))
		}
	}()
	return s.cfg.Key(e)
}

// claimKey gives t its key if that is free, and reports whether it did.
func (s *Scheduler) claimKey(t *Task) bool {
	if t.key == "" {
		return true
	}
	_, taken := s.keys[t.key]
	if !taken {
		s.keys[t.key] = fifo{}
	}
	return !taken
}

// waitForKey puts t among the Tasks that wait for its key: first or last.
func (s *Scheduler) waitForKey(t *Task, first bool) {
	behind := s.keys[t.key]
	if first {
		behind.pushFront(t)
	} else {
		behind.push(t)
	}
	s.keys[t.key] = behind
	s.move(t, onKeyBusy)
}

// takeKeyFromReady gives t the key of a Task that has not started, and reports whether there was one.
func (s *Scheduler) takeKeyFromReady(t *Task) bool {
	for _, waiting := range []*fifo{&t.epoch.held, &s.ready} {
		if waiting.moveToFront(1, func(other *Task) bool { return other.key == t.key }) > 0 {
			s.waitForKey(waiting.pop(), true)
			return true
		}
	}
	return false
}

// freeKey passes t's key to the next Task that waits for it.
func (s *Scheduler) freeKey(t *Task) {
	if t.key == "" {
		return
	}
	behind := s.keys[t.key]
	if next := behind.pop(); next != nil {
		s.keys[t.key] = behind
		s.makeReady(next)
	} else {
		delete(s.keys, t.key)
	}
}
