// Package hook is how an Envelope reaches the consumer that handed it out,
// without either showing in the other's API. V is always envelope.Verdict,
// which this package cannot import.
package hook

import (
	"context"
	"sync/atomic"
	"time"
)

// ByPolicy is the delay of a verdict that leaves it to the retry policy.
const ByPolicy time.Duration = -1

// A Target takes the verdict on one Envelope.
type Target[V any] interface {
	Decide(V) error
	Verdict() V
	Commit(context.Context) error
	Origin() Origin
	Progress()
	Draining() <-chan struct{}
}

// A RetryLimiter is a Target that can be told when a message stops being of use.
type RetryLimiter interface {
	// RetryUntil makes this attempt the last, if it fails before t and its retry
	// would come later. Call it before the Envelope is passed on.
	RetryUntil(t time.Time)
}

// A Slot is embedded in an Envelope. It has no exported fields or methods, so
// it adds nothing to the Envelope's API.
type Slot[V any] struct {
	target Target[V]
	spare  atomic.Value // the Target of an Envelope built by hand
}

func (s *Slot[V]) hookSlot() *Slot[V] { return s } //nolint:unused // it implements Holder

// A Holder embeds a Slot.
type Holder[V any] interface{ hookSlot() *Slot[V] }

// Attach sends h's verdicts to t. Call it before h is shared.
func Attach[V any](h Holder[V], t Target[V]) { h.hookSlot().target = t }

// Attached returns the Target that was attached to h, or nil.
func Attached[V any](h Holder[V]) Target[V] { return h.hookSlot().target }

// Of returns h's Target. If none was attached it makes one, once, with spare.
func Of[V any](h Holder[V], spare func() Target[V]) Target[V] {
	s := h.hookSlot()
	if s.target != nil {
		return s.target
	}
	if s.spare.Load() == nil {
		s.spare.CompareAndSwap(nil, spare())
	}
	return s.spare.Load().(Target[V])
}
