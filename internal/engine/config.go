package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/ratelimit"
	"github.com/ackq/ackq/internal/share"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/observe"
)

// DefaultDrain is the default of Options.Drain.
const DefaultDrain = 25 * time.Second

const maxWeight = 1_000_000

// Options are the fields that consumer.Config and stream.Config have in common.
type Options struct {
	Retry                                        policy.Retry
	Workers, Weight, BatchSize                   int
	Pool                                         *share.Pool
	Key                                          func(*envelope.Envelope) string
	RateLimit                                    *rate.Limiter
	Breaker                                      *policy.Breaker
	BatchWait, HandlerTimeout, StuckAfter, Drain time.Duration
}

// Config is what a Runner is made from. Only Log and ErrClosed are required.
type Config struct {
	Options
	Owner
	Gates     []Gate           // in addition to those that Options asks for
	RateLines *ratelimit.Lines // shared by all who may share Options.RateLimit
	Log       *quiet.Logger
	Source    observe.Source
	Hooks     observe.Hooks
}

// Owner holds what differs between a consumer and a stream reader. Any function may be nil.
type Owner struct {
	Package   string // begins the Runner's errors
	ErrClosed error  // the cause of a shutdown that the user asked for

	OnStart func()                      // runs once, before the sources start
	Explain func(*health.Status)        // may add to a complete Status
	Flush   func(context.Context) error // runs after the drain, before the sources stop
	Cleanup func()                      // runs last

	// StopGrace is the time that Flush and Source.Stop have even if the drain ran out of time.
	StopGrace time.Duration

	// HandlerGrace is how long handlers may still finish once the context of Close has ended.
	HandlerGrace time.Duration
}

func (cfg Config) withDefaults() Config {
	cfg.Workers, cfg.Weight, cfg.Drain = cfg.MaxWorkers(), cmp.Or(cfg.Weight, 1), cmp.Or(cfg.Drain, DefaultDrain)
	cfg.BatchSize, cfg.BatchWait = cmp.Or(cfg.BatchSize, 1), cmp.Or(cfg.BatchWait, 100*time.Millisecond)
	cfg.RateLines = cmp.Or(cfg.RateLines, new(ratelimit.Lines))
	return cfg
}

// MaxWorkers returns how many handlers can run at once.
func (o Options) MaxWorkers() int {
	if o.Pool == nil {
		return cmp.Or(o.Workers, 1)
	}
	return min(cmp.Or(o.Workers, window.Max), share.Size(o.Pool))
}

// Validate reports the first field that is wrong in that mode, by its name in either Config.
func (o Options) Validate(mode acking.Mode) error {
	switch auto := mode == acking.Auto; {
	case mode != acking.Manual && !auto:
		return fmt.Errorf("Config.Acking is %v; use acking.Manual or acking.Auto", mode)
	case auto && (o.Retry.MaxAttempts != 0 || o.Retry.BackOff != nil):
		return errors.New("Config.Retry has no effect in Auto mode, where a message is gone once delivered; remove it or use Manual mode")
	case o.Retry.MaxAttempts < 0:
		return fmt.Errorf("Config.Retry.MaxAttempts is %d; use 1 or more, or 0 for the default", o.Retry.MaxAttempts)
	case o.Retry.BackOff != nil && o.Retry.BackOff() == nil:
		return errors.New("Config.Retry.BackOff returned nil; leave it unset for the default")
	case o.Workers < 0 || o.Workers > window.Max:
		return fmt.Errorf("Config.Workers is %d; use 1 to %d, or 0 for 1", o.Workers, window.Max)
	case o.Pool != nil && (share.Size(o.Pool) < 1 || share.Size(o.Pool) > window.Max):
		return fmt.Errorf("Config.Pool has %d workers; make it with pool.New, and 1 to %d", share.Size(o.Pool), window.Max)
	case o.Weight < 0 || o.Weight > maxWeight:
		return fmt.Errorf("Config.Weight is %d; use 1 to %d, or 0 for 1", o.Weight, maxWeight)
	case o.Weight != 0 && o.Pool == nil:
		return errors.New("Config.Weight has no effect without a shared pool; set Config.Pool, or in a service its Config.Workers")
	case o.HandlerTimeout < 0:
		return errors.New("Config.HandlerTimeout is negative; 0 means no limit")
	case o.BatchSize < 0 || o.BatchSize > window.Max || o.BatchWait < 0:
		return fmt.Errorf("Config.BatchSize is %d and BatchWait %v; use up to %d, and nothing negative", o.BatchSize, o.BatchWait, window.Max)
	case o.RateLimit != nil && o.RateLimit.Limit() != rate.Inf && o.RateLimit.Burst() < 1:
		return errors.New("Config.RateLimit has a burst of 0, so it would never allow a message; use 1 or more")
	case o.Breaker != nil && auto:
		return errors.New("Config.Breaker has no effect in Auto mode, where a failed message is gone; remove it or use Manual mode")
	case o.Breaker != nil && (o.Breaker.Sample < 0 || o.Breaker.Sample > window.Max || o.Breaker.ProbeInterval < 0 || o.Breaker.Patience < 0 ||
		o.Breaker.ProbeInterval > topology.MaxDelay || !(o.Breaker.FailureRatio >= 0 && o.Breaker.FailureRatio <= 1)):
		return fmt.Errorf("Config.Breaker is %+v; use a FailureRatio of up to 1, a Sample of up to %d, and nothing negative", *o.Breaker, window.Max)
	case o.StuckAfter < 0:
		return errors.New("Config.StuckAfter is negative; 0 means the default")
	case o.Drain < 0:
		return errors.New("Config.Drain is negative; 0 means 25s")
	}
	return nil
}
