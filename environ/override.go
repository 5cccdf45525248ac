package environ

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

// An override is one variable of a queue or stream. Its setting says which field has the value.
type override struct {
	queue   string // normalized
	setting setting

	number  int
	window  prefetch.Policy
	mode    acking.Mode
	paused  bool
	timeout time.Duration
}

func (o override) variable() string { return o.setting.of(o.queue) }

func (o *override) parse(value string) (err error) {
	switch o.setting {
	case workers:
		o.number, err = numberUpTo(maxWorkers)(value)
	case attempts:
		o.number, err = numberUpTo(maxAttempts)(value)
	case weight:
		o.number, err = numberUpTo(maxWeight)(value)
	case partitions:
		o.number, err = numberUpTo(partition.Max)(value)
	case window:
		o.window, err = parseWindow(value)
	case mode:
		o.mode, err = parseMode(value)
	case paused:
		o.paused, err = parseBool(value)
	case handlerTimeout:
		o.timeout, err = parseDuration(value)
	}
	return err
}

// find returns the override of a setting for the queue or stream of that name.
func (s *Settings) find(name string, what setting) (override, bool) {
	queue := normalize(name)
	for _, o := range s.overrides {
		if o.queue == queue && o.setting == what {
			return o, true
		}
	}
	return override{}, false
}

// Paused reports whether ACKQ_QUEUE_<NAME>_PAUSED is true for that queue or stream.
// If so, call Pause before Run.
func (s *Settings) Paused(name string) bool {
	o, _ := s.find(name, paused)
	return o.paused
}

// Consumer returns cfg with the variables of cfg.Queue applied, and checks the result.
// The error names the variable that makes it invalid. If cfg was invalid already, the
// error is that of [consumer.Config.Validate]. With an error, cfg is returned unchanged.
//
// MODE=auto drops Prefetch, AckBatch, AckDelay, Retry and Breaker, which are for Manual
// mode only. ATTEMPTS keeps Retry.BackOff. PARTITIONS only replaces a count that cfg has.
func (s *Settings) Consumer(cfg consumer.Config) (consumer.Config, error) {
	out := cfg
	if s.remoteControl != nil && cfg.Queue != "" {
		out.RemoteControl = *s.remoteControl
	}
	err := s.apply(cfg.Queue, target{
		workers: &out.Workers, weight: &out.Weight, window: &out.Prefetch, mode: &out.Acking, retry: &out.Retry, timeout: &out.HandlerTimeout,
		partitions: &out.Partitions, hasPool: out.Pool != nil, windowNeedsManual: true,
		config: &out,
		dropManualOnly: func() {
			out.Prefetch, out.AckBatch, out.AckDelay, out.Retry, out.Breaker = prefetch.Policy{}, 0, 0, retry.Policy{}, nil
		},
	})
	if err != nil {
		return cfg, err
	}
	return out, nil
}

// Stream is [Settings.Consumer] for cfg.Stream, whose variables also start with
// ACKQ_QUEUE_. Here MODE=auto drops only Retry and Breaker.
func (s *Settings) Stream(cfg stream.Config) (stream.Config, error) {
	out := cfg
	if s.remoteControl != nil {
		out.RemoteControl = *s.remoteControl
	}
	err := s.apply(cfg.Stream, target{
		workers: &out.Workers, weight: &out.Weight, window: &out.Prefetch, mode: &out.Acking, retry: &out.Retry, timeout: &out.HandlerTimeout,
		hasPool:        out.Pool != nil,
		config:         &out,
		dropManualOnly: func() { out.Retry, out.Breaker = retry.Policy{}, nil },
	})
	if err != nil {
		return cfg, err
	}
	return out, nil
}

// Publisher returns cfg with the PARTITIONS variable of cfg.Exchange applied, so that one variable
// gives publishers and consumers the same count. With an error, cfg is returned unchanged.
func (s *Settings) Publisher(cfg publisher.Config) (publisher.Config, error) {
	o, ok := s.find(cfg.Exchange, partitions)
	if !ok {
		return cfg, nil
	} else if cfg.Partitions == 0 {
		return cfg, join([]error{notPartitionedError(o)})
	}
	cfg.Partitions = o.number
	return cfg, nil
}

// notPartitionedError refuses to give a plain queue partitions, which would leave its messages and its publishers behind.
func notPartitionedError(o override) error {
	return fmt.Errorf("%s changes only the count of a partitioned queue; unset it, or set Config.Partitions in the code of its consumers and publishers", o.variable())
}

// A target points into a consumer.Config or a stream.Config.
type target struct {
	workers, weight *int
	partitions      *int // nil for a stream
	window          *prefetch.Policy
	mode            *acking.Mode
	retry           *retry.Policy
	timeout         *time.Duration

	hasPool, windowNeedsManual bool

	config         interface{ Validate() error }
	dropManualOnly func()
}

func (s *Settings) apply(name string, t target) error {
	var (
		errs    []error
		codeErr = t.config.Validate()
		invalid = codeErr
		culprit override // the last one that changed what Validate says
	)
	for _, what := range settings() {
		o, ok := s.find(name, what)
		if !ok {
			continue
		}
		if err := s.checkEffect(o, t); err != nil {
			errs = append(errs, err)
			continue
		}
		t.set(o)
		if err := t.config.Validate(); fmt.Sprint(err) != fmt.Sprint(invalid) {
			invalid, culprit = err, o
		}
	}
	if invalid != nil && codeErr != nil {
		return codeErr
	} else if invalid != nil {
		errs = append(errs, fmt.Errorf("%s does not fit the code's config; %s (%w)", culprit.variable(), culprit.setting.fix(), invalid))
	}
	return join(errs)
}

func (t target) set(o override) {
	switch o.setting {
	case workers:
		*t.workers = o.number
	case attempts:
		t.retry.MaxAttempts = o.number
	case weight:
		*t.weight = o.number
	case partitions:
		*t.partitions = o.number
	case window:
		*t.window = o.window
	case handlerTimeout:
		*t.timeout = o.timeout
	case mode:
		if *t.mode = o.mode; o.mode == acking.Auto {
			t.dropManualOnly()
		}
	case paused: // no field of a config
	}
}

// checkEffect refuses an override that would do nothing. Validate would too, but with a fix for the code.
func (s *Settings) checkEffect(o override, t target) error {
	_, modeIsSet := s.find(o.queue, mode)
	needsManual := *t.mode == acking.Auto && (o.setting == attempts || o.setting == window && t.windowNeedsManual)
	switch {
	case needsManual && modeIsSet:
		return fmt.Errorf("%s has no effect with %s=auto; unset one of them", o.variable(), mode.of(o.queue))
	case needsManual:
		return fmt.Errorf("%s has no effect in Auto mode, which the code sets; unset it, or set %s=manual", o.variable(), mode.of(o.queue))
	case o.setting == partitions && t.partitions == nil:
		return fmt.Errorf("%s has no effect on a stream, whose partitions cannot change; unset it", o.variable())
	case o.setting == partitions && *t.partitions == 0:
		return notPartitionedError(o)
	case o.setting == weight && !t.hasPool:
		return fmt.Errorf("%s has no effect without a shared pool; unset it, or set %s for a service, or else Config.Pool", o.variable(), varWorkers)
	}
	return nil
}

// fix says what an operator can do when the setting makes a config invalid.
func (s setting) fix() string {
	switch s {
	case window:
		return "unset it, or use one number that is at least the batch size"
	case attempts:
		return "unset it, or lower it"
	default:
		return "unset it"
	}
}
