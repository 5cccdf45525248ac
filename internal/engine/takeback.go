package engine

import "time"

// TakeBackLate removes and returns the deliveries of e that wait for the pool, if one has waited
// for longer than limit. It leaves those that have run, and those from PushAhead. The caller settles them.
func (e *Epoch) TakeBackLate(limit time.Duration) (taken []Delivery) {
	s := e.s
	s.mu.Lock()
	defer s.mu.Unlock()
	untouched := func(t *Task) bool { return t.epoch == e && t.current == &t.first && !t.ahead }
	t := s.ready.head
	for t != nil && !untouched(t) {
		t = t.next
	}
	if !s.pool.wanting || t == nil || s.now()-t.arrived < limit {
		return nil
	}
	for range s.ready.moveToFront(s.ready.len, untouched) {
		t = s.ready.pop()
		s.advance(t, onStale)
		taken = append(taken, t.from)
	}
	return taken
}
