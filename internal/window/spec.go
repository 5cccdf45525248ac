// Package window decides how many deliveries a consumer may hold. It does no I/O.
package window

import (
	"fmt"
	"math"
)

// Max is the largest prefetch count that AMQP can express.
const Max = math.MaxUint16

// A Spec is embedded in prefetch.Policy. It adds nothing to that type's API.
type Spec struct {
	set      bool
	min, max int
}

// NewSpec returns the Spec of a window from lo to hi.
func NewSpec(lo, hi int) Spec { return Spec{true, lo, hi} }

func (s Spec) windowSpec() Spec { return s }

// A Holder embeds a Spec.
type Holder interface{ windowSpec() Spec }

// Size returns the window that p gives to a consumer with that many workers.
func Size(p Holder, workers int) (int, error) {
	s := p.windowSpec()
	if !s.set {
		return min(max(64, 4*workers), Max), nil
	}
	if s.min < 1 || s.max > Max {
		return 0, fmt.Errorf("prefetch.Fixed(%d) is out of range; use 1 to %d", s.min, Max)
	}
	return s.max, nil
}
