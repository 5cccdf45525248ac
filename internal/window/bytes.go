package window

import "slices"

// MaxUnackedBytes is how many bytes of messages with no verdict a consumer keeps. It
// leaves room for the two windows that overlap around a resize.
const MaxUnackedBytes = 2 * maxBytes

// tolerance is how many bytes a ByteCounter may be wrong by, so that it can be fast.
const tolerance = MaxUnackedBytes / 16

// A ByteCounter adds up the sizes of the deliveries with no verdict. It looks up verdicts
// only when the sum is needed, so a small message costs one comparison.
type ByteCounter struct {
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

// NewByteCounter returns an empty ByteCounter. open reports whether a delivery has no verdict yet.
func NewByteCounter(limits Limits, open func(tag uint64) bool) ByteCounter {
	return ByteCounter{open: open, ignoredSize: tolerance / limits.Max, recheckAt: MaxUnackedBytes}
}

// Add counts a delivery.
func (t *ByteCounter) Add(tag uint64, size int) {
	if size > t.ignoredSize {
		t.deliveries = append(t.deliveries, deliverySize{tag, size})
		t.bytes += size
	}
}

// Full reports that MaxUnackedBytes is reached, by at least minCount deliveries.
func (t *ByteCounter) Full(minCount int) bool {
	if t.bytes < t.recheckAt {
		return false
	}
	t.update()
	return t.bytes >= MaxUnackedBytes && len(t.deliveries) >= minCount
}

// HasRoom reports that another window would fit, or that fewer than minCount deliveries are left.
func (t *ByteCounter) HasRoom(minCount int) bool {
	t.update()
	return t.bytes <= maxBytes || len(t.deliveries) < minCount
}

// Mean returns the mean size of the deliveries that count, as of the last Full or HasRoom.
func (t *ByteCounter) Mean() int { return t.bytes / max(len(t.deliveries), 1) }

func (t *ByteCounter) update() {
	t.deliveries = slices.DeleteFunc(t.deliveries, func(s deliverySize) bool {
		if t.open(s.tag) {
			return false
		}
		t.bytes -= s.size
		return true
	})
	t.recheckAt = max(t.bytes+tolerance, MaxUnackedBytes)
}
