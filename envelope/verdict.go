package envelope

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/hook"
)

var (
	// ErrFinalized is returned by a verdict on an Envelope that already has one.
	ErrFinalized = errors.New("envelope: already has a verdict")

	// ErrStale means that the Envelope has gone back to its queue, because its
	// channel was lost or its consumer shut down. The broker delivers it again.
	// On a stream it also follows a Seek, a Rewind or an Unassign.
	ErrStale = errors.New("envelope: stale: the message went back to its queue")

	// ErrDelayTooLong is returned by RetryAfter and Postpone for a wait of over
	// 8 years, or one in place that would exceed the broker's ack timeout. The
	// Envelope still needs a verdict.
	ErrDelayTooLong = errors.New("envelope: the delay is too long")

	// ErrAutoAcked is returned in Auto mode by every verdict but Ack.
	ErrAutoAcked = errors.New("envelope: acknowledged on delivery; use Manual mode to retry, requeue or dead-letter")
)

// An Outcome is the kind of a Verdict.
type Outcome int

// The outcomes.
const (
	Undecided    Outcome = iota // no verdict yet
	Acked                       // done
	Retried                     // comes back after a delay, an attempt spent
	Postponed                   // comes back after a delay, no attempt spent
	Requeued                    // back in its queue, no attempt spent
	DeadLettered                // moved to the dead-letter queue
)

// String returns the outcome in lower case, such as "dead-lettered".
func (o Outcome) String() string {
	names := [...]string{"undecided", "acked", "retried", "postponed", "requeued", "dead-lettered"}
	if o < 0 || int(o) >= len(names) {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return names[o]
}

// A Verdict is what was decided about an Envelope, and why.
type Verdict struct {
	// Outcome is what happens to the message. A Retry on the last attempt, or
	// with a permanent cause, is DeadLettered; one that finds the circuit
	// breaker open is Postponed.
	Outcome Outcome

	// Cause is the error given to Retry, RetryAfter or DeadLetter.
	Cause error

	// Delay is the wait before a Retried or Postponed message comes back.
	Delay time.Duration
}

// Ack removes the message from its queue. The ack is sent within a few
// milliseconds, merged with others; use [Envelope.Commit] to wait for it.
func (e *Envelope) Ack() error {
	return e.target().Decide(Verdict{Outcome: Acked})
}

// Retry spends an attempt. A copy waits in a delay queue for as long as the
// retry policy says, and the original is acked once that copy is confirmed.
// When the attempts are spent, or cause is permanent, it dead-letters instead.
//
// A message with a key, in a temporary queue or in a stream waits in place instead: in the
// consumer, unacked.
func (e *Envelope) Retry(cause error) error {
	return e.target().Decide(Verdict{Outcome: Retried, Cause: cause, Delay: hook.ByPolicy})
}

// RetryAfter is [Envelope.Retry] with the delay d in place of the policy's.
func (e *Envelope) RetryAfter(d time.Duration, cause error) error {
	return e.target().Decide(Verdict{Outcome: Retried, Cause: cause, Delay: max(d, 0)})
}

// Postpone brings the message back after d, as [Envelope.Retry] does. It spends
// no attempt, so nothing limits how often a message is postponed.
func (e *Envelope) Postpone(d time.Duration) error {
	return e.target().Decide(Verdict{Outcome: Postponed, Delay: max(d, 0)})
}

// Requeue returns the message to its queue, for any consumer, and spends no
// attempt. It is first held for 100 ms, or 1 s if it was redelivered, so that
// it cannot spin. A delivery limit on the queue counts it. A message with a key
// or in a stream waits in place instead.
func (e *Envelope) Requeue() error {
	return e.target().Decide(Verdict{Outcome: Requeued})
}

// DeadLetter puts a copy, with cause, in the dead-letter queue. The original
// is acked once that copy is confirmed.
func (e *Envelope) DeadLetter(cause error) error {
	return e.target().Decide(Verdict{Outcome: DeadLettered, Cause: cause})
}

// Verdict reports what was decided, if anything. It is how middleware sees an
// outcome. The verdict that a consumer gives for a handler that gave none
// appears only after the outermost handler has returned.
func (e *Envelope) Verdict() Verdict {
	return e.target().Verdict()
}

// Commit acks if there is no verdict yet, then waits until the broker has
// processed the verdict. It returns [ErrStale] if the channel was lost first.
// On a stream it waits until the position is stored, which stays below any
// earlier message that has no verdict.
//
// RabbitMQ never confirms that an ack is on disk, so a broker crash can still
// undo it. So can, on a quorum queue that is behind with a burst of acks, a
// connection lost in the next few milliseconds.
func (e *Envelope) Commit(ctx context.Context) error {
	return e.target().Commit(ctx)
}

func (e *Envelope) target() hook.Target[Verdict] {
	return hook.Of(e, func() hook.Target[Verdict] { return new(recorder) })
}

// A recorder keeps the verdict of an Envelope that has no consumer.
type recorder struct{ verdict atomic.Pointer[Verdict] }

func (r *recorder) Decide(v Verdict) error {
	v.Delay = max(v.Delay, 0)
	if !r.verdict.CompareAndSwap(nil, &v) {
		return ErrFinalized
	}
	return nil
}

func (r *recorder) Verdict() Verdict {
	if v := r.verdict.Load(); v != nil {
		return *v
	}
	return Verdict{}
}

func (r *recorder) Origin() hook.Origin       { return hook.Origin{} }
func (r *recorder) Progress()                 {}
func (r *recorder) Draining() <-chan struct{} { return nil }

func (r *recorder) Commit(context.Context) error {
	r.verdict.CompareAndSwap(nil, &Verdict{Outcome: Acked})
	return nil
}
