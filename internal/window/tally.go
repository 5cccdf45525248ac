package window

import "slices"

// MaxInHand is how many bytes of messages with no verdict a consumer keeps. It
// leaves room for the two windows that overlap around a resize.
const MaxInHand = 2 * maxBytes

// tolerance is how many bytes a Tally may be wrong by, so that it can be fast.
const tolerance = MaxInHand / 16

// A Tally adds up the sizes of the deliveries with no verdict. It looks up verdicts
// only when the sum is needed, so a small message costs one comparison.
type Tally struct {
	open        func(tag uint64) bool
	ignoredSize int // a whole window of this size is less than tolerance
	deliveries  []deliverySize
	bytes       int
	recheckAt   int // the sum at which to look up verdicts again
}

type deliverySize struct {
	tag  uint64
	size int
}

// NewTally returns an empty Tally. open reports whether a delivery has no verdict yet.
func NewTally(limits Limits, open func(tag uint64) bool) Tally {
	return Tally{open: open, ignoredSize: tolerance / limits.Max, recheckAt: MaxInHand}
}

// Add counts a delivery.
func (t *Tally) Add(tag uint64, size int) {
	if size > t.ignoredSize {
		t.deliveries = append(t.deliveries, deliverySize{tag, size})
		t.bytes += size
	}
}

// Full reports that MaxInHand is reached, by at least minCount deliveries.
func (t *Tally) Full(minCount int) bool {
	if t.bytes < t.recheckAt {
		return false
	}
	t.update()
	return t.bytes >= MaxInHand && len(t.deliveries) >= minCount
}

// Room reports that another window would fit, or that fewer than minCount deliveries are left.
func (t *Tally) Room(minCount int) bool {
	t.update()
	return t.bytes <= maxBytes || len(t.deliveries) < minCount
}

// Mean returns the mean size of the deliveries that count, as of the last Full or Room.
func (t *Tally) Mean() int { return t.bytes / max(len(t.deliveries), 1) }

func (t *Tally) update() {
	t.deliveries = slices.DeleteFunc(t.deliveries, func(s deliverySize) bool {
		if t.open(s.tag) {
			return false
		}
		t.bytes -= s.size
		return true
	})
	t.recheckAt = max(t.bytes+tolerance, MaxInHand)
}
