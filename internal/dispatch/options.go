package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/retry"
)

// The defaults of consumers and stream readers.
const (
	DefaultDrain     = 25 * time.Second
	DefaultBatchWait = 100 * time.Millisecond
)

// Options are the fields that consumer.Config and stream.Config have in common.
type Options struct {
	Acking                                       acking.Mode
	Retry                                        retry.Policy
	Workers, BatchSize                           int
	RateLimit                                    *rate.Limiter
	Breaker                                      *retry.Breaker
	BatchWait, HandlerTimeout, StuckAfter, Drain time.Duration
}

// Check reports the first field that is wrong, by its name in either Config.
func (cfg Options) Check() error {
	switch auto := cfg.Acking == acking.Auto; {
	case cfg.Acking != acking.Manual && !auto:
		return fmt.Errorf("Config.Acking is %v; use acking.Manual or acking.Auto", cfg.Acking)
	case auto && (cfg.Retry.MaxAttempts != 0 || cfg.Retry.BackOff != nil):
		return errors.New("Config.Retry has no effect in Auto mode, where a message is gone once delivered; remove it or use Manual mode")
	case cfg.Retry.MaxAttempts < 0:
		return fmt.Errorf("Config.Retry.MaxAttempts is %d; use 1 or more, or 0 for the default", cfg.Retry.MaxAttempts)
	case cfg.Retry.BackOff != nil && cfg.Retry.BackOff() == nil:
		return errors.New("Config.Retry.BackOff returned nil; leave it unset for the default")
	case cfg.Workers < 0 || cfg.Workers > window.Max:
		return fmt.Errorf("Config.Workers is %d; use 1 to %d, or 0 for 1", cfg.Workers, window.Max)
	case cfg.HandlerTimeout < 0:
		return errors.New("Config.HandlerTimeout is negative; 0 means no limit")
	case cfg.BatchSize < 0 || cfg.BatchSize > window.Max || cfg.BatchWait < 0:
		return fmt.Errorf("Config.BatchSize is %d and BatchWait %v; use up to %d, and nothing negative", cfg.BatchSize, cfg.BatchWait, window.Max)
	case cfg.RateLimit != nil && cfg.RateLimit.Limit() != rate.Inf && cfg.RateLimit.Burst() < 1:
		return errors.New("Config.RateLimit has a burst of 0, so it would never allow a message; use 1 or more")
	case cfg.Breaker != nil && auto:
		return errors.New("Config.Breaker has no effect in Auto mode, where a failed message is gone; remove it or use Manual mode")
	case cfg.Breaker != nil && (cfg.Breaker.Sample < 0 || cfg.Breaker.Sample > window.Max || cfg.Breaker.ProbeInterval < 0 || cfg.Breaker.Patience < 0 ||
		cfg.Breaker.ProbeInterval > topology.MaxDelay || !(cfg.Breaker.FailureRatio >= 0 && cfg.Breaker.FailureRatio <= 1)):
		return fmt.Errorf("Config.Breaker is %+v; use a FailureRatio of up to 1, a Sample of up to %d, and nothing negative", *cfg.Breaker, window.Max)
	case cfg.StuckAfter < 0:
		return errors.New("Config.StuckAfter is negative; 0 means the default")
	case cfg.Drain < 0:
		return errors.New("Config.Drain is negative; 0 means 25s")
	}
	return nil
}

// BreakerOf fills in b's defaults. It returns the zero value, which is off, for nil.
func BreakerOf(b *retry.Breaker, batchSize int) retry.Breaker {
	if b == nil {
		return retry.Breaker{}
	}
	return retry.Breaker{
		Sample: cmp.Or(b.Sample, 10*batchSize), FailureRatio: cmp.Or(b.FailureRatio, 0.9),
		ProbeInterval: max(cmp.Or(b.ProbeInterval, 5*time.Second), topology.MinDelay), Patience: cmp.Or(b.Patience, time.Hour),
	}
}
