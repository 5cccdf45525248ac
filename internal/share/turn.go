package share

import "sync"

// A Turn is held by one Taker at a time. The zero value is free.
type Turn struct {
	mu      sync.Mutex
	taken   bool
	waiting map[*Taker]bool
}

// A Taker is one user of a Turn. It is not safe for concurrent use.
type Taker struct {
	Turn *Turn
	Wake func() // called on a new goroutine when a Take that failed may succeed

	holds bool
}

// Take reports whether t has the Turn, and takes it if it is free.
func (t *Taker) Take() bool {
	turn := t.Turn
	turn.mu.Lock()
	defer turn.mu.Unlock()
	switch {
	case t.holds:
	case !turn.taken:
		turn.taken, t.holds = true, true
	case turn.waiting == nil:
		turn.waiting = map[*Taker]bool{t: true}
	default:
		turn.waiting[t] = true
	}
	return t.holds
}

// Holds reports whether t has the Turn.
func (t *Taker) Holds() bool { return t.holds }

// Release frees the Turn, if t has it.
func (t *Taker) Release() {
	if !t.holds {
		return
	}
	turn := t.Turn
	turn.mu.Lock()
	defer turn.mu.Unlock()
	for other := range turn.waiting {
		go other.Wake()
	}
	turn.taken, turn.waiting, t.holds = false, nil, false
}
