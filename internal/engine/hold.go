package engine

import "slices"

// A Hold is a source's own reason not to start the messages of an Epoch.
// They wait apart from the ready ones, so that other Epochs go on.
type Hold struct {
	Reason      Reason
	ExceptAhead bool // those from PushAhead still start

	// Except, if set, picks more that still start. It is called locked, and must always give a Delivery the same answer.
	Except func(Delivery) bool
}

// Hold applies h until release is called. It is safe to call release again.
func (e *Epoch) Hold(h Hold) (release func()) {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	e.setHolds(append(e.holds, &h))
	for range s.ready.moveToFront(s.ready.len, isHeld) {
		t := s.ready.pop()
		e.held.push(t)
		s.move(t, onHold)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.setHolds(slices.DeleteFunc(e.holds, func(other *Hold) bool { return other == &h }))
		for range e.held.moveToFront(e.held.len, func(t *Task) bool { return !isHeld(t) }) {
			s.makeReady(e.held.pop())
		}
	}
}

// setHolds keeps Scheduler.holding up to date.
func (e *Epoch) setHolds(holds []*Hold) {
	s := e.s
	s.holding = slices.DeleteFunc(s.holding, func(other *Epoch) bool { return other == e })
	if e.holds = holds; len(holds) > 0 && !e.ended {
		s.holding = append(s.holding, e)
	}
	s.more.Broadcast() // a gate may be waiting for a Task that is now held
}

// holdOn returns the latest Hold that keeps t from starting, or nil.
func holdOn(t *Task) *Hold {
	for _, h := range slices.Backward(t.epoch.holds) {
		if excepted := h.ExceptAhead && t.ahead || h.Except != nil && h.Except(t.from); !excepted {
			return h
		}
	}
	return nil
}

func isHeld(t *Task) bool { return len(t.epoch.holds) > 0 && holdOn(t) != nil }

// holdReason returns that of a Hold that has messages waiting, if there is one.
func (s *Scheduler) holdReason() Reason {
	for _, e := range s.holding {
		if e.held.len > 0 {
			return holdOn(e.held.head).Reason
		}
	}
	return Reason{}
}
