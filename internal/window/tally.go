package window

import "slices"

// MaxInHand is how many bytes of messages with no verdict a consumer keeps. It
// leaves room for the two windows that overlap around a resize.
const MaxInHand = 2 * maxBytes

// step is how far a Tally may be wrong, for the sake of speed.
const step = MaxInHand / 16

// A Tally adds up the sizes of the deliveries in hand. It is not told of verdicts,
// but asks for them when the sum matters, so small messages cost one comparison.
type Tally struct {
	open  func(tag uint64) bool
	small int // a whole window of this size is less than step
	sized []sized
	bytes int
	due   int // the sum at which to ask again
}

type sized struct {
	tag  uint64
	size int
}

// NewTally returns an empty Tally. open reports whether a delivery has no verdict yet.
func NewTally(limits Limits, open func(tag uint64) bool) Tally {
	return Tally{open: open, small: step / limits.Max, due: MaxInHand}
}

// Add counts a delivery.
func (t *Tally) Add(tag uint64, size int) {
	if size > t.small {
		t.sized = append(t.sized, sized{tag, size})
		t.bytes += size
	}
}

// Full reports that MaxInHand is reached, by at least least deliveries.
func (t *Tally) Full(least int) bool {
	if t.bytes < t.due {
		return false
	}
	t.update()
	return t.bytes >= MaxInHand && len(t.sized) >= least
}

// Room reports that another window would fit, or that fewer than least deliveries are left.
func (t *Tally) Room(least int) bool {
	t.update()
	return t.bytes <= maxBytes || len(t.sized) < least
}

// Mean returns the mean size of the deliveries that count, as of the last Full or Room.
func (t *Tally) Mean() int { return t.bytes / max(len(t.sized), 1) }

func (t *Tally) update() {
	t.sized = slices.DeleteFunc(t.sized, func(s sized) bool {
		if t.open(s.tag) {
			return false
		}
		t.bytes -= s.size
		return true
	})
	t.due = max(t.bytes+step, MaxInHand)
}
