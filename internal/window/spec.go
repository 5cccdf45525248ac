// Package window decides how many deliveries a consumer may hold. It does no I/O.
package window

import (
	"fmt"
	"math"
)

const (
	// Max is the largest prefetch count that AMQP can express.
	Max = math.MaxUint16

	// SmallestDefault is the least that Limits.Default asks for.
	SmallestDefault = 64

	defaultMax = 2000
)

// A Spec is the underlying type of prefetch.Policy.
type Spec struct {
	set      bool
	min, max int
}

// NewSpec returns the Spec of a window from lo to hi.
func NewSpec(lo, hi int) Spec { return Spec{true, lo, hi} }

// Limits are the bounds of a window. They are equal if it is fixed.
type Limits struct {
	Min, Max int

	// Explicit says that the user chose them.
	Explicit bool
}

// LimitsOf returns the Limits that s sets for a consumer with that many workers,
// each of which takes batch messages at a time.
func LimitsOf(s Spec, workers, batch int) (Limits, error) {
	switch {
	case !s.set:
		return Limits{Min: batch, Max: min(max(defaultMax, workers*batch), Max)}, nil
	case s.min == s.max && (s.min < 1 || s.max > Max):
		return Limits{}, fmt.Errorf("a window of %d is out of range; use 1 to %d", s.min, Max)
	case s.min < 1 || s.min > s.max || s.max > Max:
		return Limits{}, fmt.Errorf("prefetch.Adaptive(%d, %d) needs 1 <= min <= max <= %d", s.min, s.max, Max)
	case s.max < batch:
		return Limits{}, fmt.Errorf("a window of %d cannot hold a batch of %d; raise it, or lower Config.BatchSize", s.max, batch)
	default:
		return Limits{Min: max(s.min, batch), Max: s.max, Explicit: true}, nil
	}
}

// Adaptive reports whether the window may change.
func (l Limits) Adaptive() bool { return l.Min < l.Max }

// Clamp returns the allowed window that is nearest to n.
func (l Limits) Clamp(n int) int { return min(max(n, l.Min), l.Max) }

// Default returns a window for when nothing has been measured.
func (l Limits) Default(workers int) int { return l.Clamp(max(SmallestDefault, 4*workers)) }
