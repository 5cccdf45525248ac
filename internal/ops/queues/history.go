package queues

import (
	"slices"
	"time"
)

const (
	historyLength = 15 * time.Minute

	// minSpacing bounds a history, however often it is refreshed.
	minSpacing = time.Second
)

// A history is samples, oldest first. Views share its elements, so none is ever overwritten.
type history []Sample

// add returns h with s at its end.
func (h history) add(s Sample) history {
	if n := len(h); n > 1 && s.At.Sub(h[n-2].At) < 2*minSpacing && h[n-1].Counts != (Counts{}) {
		h = slices.Clip(h[:n-1]) // s takes the place of the last, in a copy
	}
	for len(h) > 0 && s.At.Sub(h[0].At) > historyLength {
		h = h[1:]
	}
	if n := len(h); n > 1 && s.Counts == (Counts{}) && h[n-1].Counts == (Counts{}) && h[n-2].Counts == (Counts{}) {
		h = slices.Clip(h[:n-1]) // a gap needs only its two ends
	}
	return append(h, s)
}

// since returns the first known value of a count at or after a time, or 0.
func (h history) since(t time.Time, count func(Counts) *int) int {
	for _, s := range h {
		if value := count(s.Counts); value != nil && !s.At.Before(t) {
			return *value
		}
	}
	return 0
}
