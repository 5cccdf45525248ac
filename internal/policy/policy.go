// Package policy holds the types of package retry, for the engine, which is below it.
package policy

import (
	"cmp"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/topology"
)

const (
	defaultAttempts = 5
	lastDoubling    = 8 // 256 s

	// maxSteps bounds the work for an attempt count, which arrives in a header.
	maxSteps = 1 << 16
)

// ErrBreakerOpen is retry.ErrBreakerOpen.
var ErrBreakerOpen = errors.New("retry: the circuit breaker is open")

// Retry is retry.Policy.
type Retry struct {
	MaxAttempts int
	BackOff     func() backoff.BackOff
}

// Delay is retry.Policy.Delay.
func (p Retry) Delay(attempt int) (time.Duration, bool) {
	if attempt = max(attempt, 1); attempt >= cmp.Or(p.MaxAttempts, defaultAttempts) {
		return 0, false
	}
	if p.BackOff == nil {
		return time.Second << min(attempt-1, lastDoubling), true
	}
	b := p.BackOff()
	b.Reset()
	var d time.Duration
	for range min(attempt, maxSteps) {
		if d = b.NextBackOff(); d == backoff.Stop {
			return 0, false
		}
	}
	return min(max(d, topology.MinDelay), topology.MaxDelay), true
}

// Breaker is retry.Breaker.
type Breaker struct {
	Sample                  int
	FailureRatio            float64
	ProbeInterval, Patience time.Duration
}
