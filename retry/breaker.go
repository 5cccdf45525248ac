package retry

import (
	"time"

	"github.com/ackq/ackq/internal/policy"
)

// ErrBreakerOpen is in a consumer's status, with the latest failure, while its
// [Breaker] has paused it.
var ErrBreakerOpen = policy.ErrBreakerOpen

// A Breaker keeps the outage of a dependency from turning the backlog into dead
// letters. The zero value has the defaults.
//
// It opens when most of the latest handler runs ended in a retry. The consumer
// then starts one message at a time, as a probe, until one is acked. While it is
// open, a failure postpones the message and spends no attempt. Dead letters that
// a handler asks for, and permanent errors, count neither way.
type Breaker struct {
	// Sample is how many of the latest verdicts it looks at. Zero means 10, or
	// as many as 10 batches hold.
	Sample int

	// FailureRatio is the share of Sample that must have failed. Zero means 0.9.
	FailureRatio float64

	// ProbeInterval is the wait before each probe. Zero means 5 s.
	ProbeInterval time.Duration

	// Patience is how long it can be open before failed probes spend attempts
	// again, so that bad messages cannot keep it open for good. Zero means 1 h.
	Patience time.Duration
}
