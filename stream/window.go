package stream

import "github.com/ackq/ackq/internal/window"

const (
	windowBytes  = 16 << 20 // what the windows of a Reader hold together
	minWindow    = 4        // small, since the sizes of the messages are unknown at first
	growthFactor = 4        // the most that a window grows in one step, after it has shrunk
)

// windowLimits bound the window of each partition.
type windowLimits struct {
	window.Limits     // Min is enough to keep the workers busy
	bytes         int // a partition's share of windowBytes
}

func newWindowLimits(cfg *Config, partitions int) windowLimits {
	limits, _ := cfg.limits() // Config.check has reported any error
	limits.Min = limits.Clamp(max(minWindow, cfg.Workers*cfg.BatchSize))
	return windowLimits{limits, windowBytes / partitions}
}

// A windowSize is how many messages of a partition may be unsettled.
type windowSize struct {
	count  int
	shrunk bool // large messages have once exceeded the limit on bytes
}

// A windowSizer chooses the next window from the sizes of one subscription's messages.
type windowSizer struct {
	windowSize
	limits windowLimits

	sampled, bytes, largest int // of the deliveries since resize last computed a mean
}

func (w *windowSizer) add(size int) {
	w.sampled, w.bytes, w.largest = w.sampled+1, w.bytes+size, max(w.largest, size)
}

// resize reports whether it has changed the window. It does so if the mean size needs at least
// twice or at most half the window. After an overflow it ignores the mean: larger messages follow.
func (w *windowSizer) resize(overflowed bool) bool {
	if w.sampled < w.count {
		tooLarge := w.bytes >= 2*w.limits.bytes && w.count > w.limits.Min
		if tooLarge {
			w.shrink()
		}
		return tooLarge
	}
	want := w.limits.Clamp(w.limits.bytes / (w.bytes/w.sampled + 1))
	if w.sampled, w.bytes, w.largest = 0, 0, 0; want < 2*w.count && want > w.count/2 || overflowed {
		return false
	}
	if w.shrunk {
		want = min(want, growthFactor*w.count)
	}
	w.count = want
	return true
}

// shrink uses the largest recent message, since a mean would still count the small ones before it.
func (w *windowSizer) shrink() {
	w.count, w.shrunk = w.limits.Clamp(min(w.count/2, w.limits.bytes/(w.largest+1))), true
}
