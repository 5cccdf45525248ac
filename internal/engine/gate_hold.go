package engine

import "slices"

// A Hold is a source's own reason not to start the messages of an Epoch.
type Hold struct {
	Reason      Reason
	ExceptAhead bool // those from PushAhead still start, one at a time
}

// Hold applies h until release is called. It is safe to call release again.
// Ready messages of other Epochs that are behind a held one wait too.
func (e *Epoch) Hold(h Hold) (release func()) {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	e.holds = append(e.holds, &h)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.holds = slices.DeleteFunc(e.holds, func(other *Hold) bool { return other == &h })
		s.more.Broadcast()
	}
}

// A holdGate is closed while the next message is under a Hold.
type holdGate struct{}

// holdOn returns the latest Hold that keeps t from starting, or nil.
func holdOn(t *Task) *Hold {
	for _, h := range slices.Backward(t.epoch.holds) {
		if !h.ExceptAhead || !t.ahead {
			return h
		}
	}
	return nil
}

func (holdGate) Admit(r *Request) {
	switch {
	case r.N() == 0 || len(r.Head().epoch.holds) == 0:
	case holdOn(r.Head()) != nil:
		r.Limit(0)
	default:
		r.Limit(1)
	}
}

func (holdGate) Reason(r *Request) Reason {
	if r.WorkerWaits() && holdOn(r.Head()) != nil {
		return holdOn(r.Head()).Reason
	}
	return Reason{}
}
