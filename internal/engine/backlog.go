package engine

import "github.com/ackq/ackq/internal/chans"

// The backlog becomes full at HighCount messages or HighBytes, and stays so until
// it is down to a quarter of both. A source with no window stops while it is full.
const (
	HighCount = 1000
	HighBytes = 16 << 20
)

// A backlog counts the Tasks that wait. Scheduler.mu guards it.
type backlog struct {
	count    int // those that are BehindKey, Held or Ready
	bytes    int // of those
	onlyCopy int // of those, the ones whose Rules say OnlyCopy
	delayed  int // those that wait in place, which are not among them

	extra int // added to both limits on count, so that a batch fits
	full  bool
	room  chan struct{}
}

// add counts t in if sign is 1, and out if it is -1.
func (b *backlog) add(t *Task, sign int) {
	b.count, b.bytes = b.count+sign, b.bytes+sign*t.size
	if t.epoch.rules.OnlyCopy {
		b.onlyCopy += sign
	}
	if !b.full {
		b.full = b.count >= HighCount+b.extra || b.bytes >= HighBytes
	} else if b.count <= HighCount/4+b.extra && b.bytes <= HighBytes/4 {
		b.full = false
		chans.Signal(b.room)
	}
}

// Full reports whether the backlog is full. See HighCount.
func (s *Scheduler) Full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog.full
}

// Room is signalled when Full turns false.
func (s *Scheduler) Room() <-chan struct{} { return s.backlog.room }

// Load returns how many Envelopes are being handled, and how many wait for that.
func (s *Scheduler) Load() (active, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active.n, s.backlog.count
}

// WhenIdle returns a channel that is closed as soon as no Envelope is being handled.
func (s *Scheduler) WhenIdle() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active.whenZero()
}
