package combination_test

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

// An option is one way in which a plan differs from the defaults.
type option struct {
	name    string
	percent int                   // its chance, where it applies
	when    func(*plan) bool      // nil is always; it sees the options above it
	set     func(*plan, dice) any // returns the value to print; nil if plan.drawn is enough
}

// to makes an option's set function for a field that takes one of some values.
func to[T any](field func(*plan) *T, values ...T) func(*plan, dice) any {
	return func(p *plan, d dice) any {
		*field(p) = pick(d, values...)
		return *field(p)
	}
}

var options = []option{
	// The source.
	{"stream", 30, nil, nil},
	{"partitions", 50, isStream, to(func(p *plan) *int { return &p.streamCfg.Options.Partitions }, 2, 3)},
	{"binding-keys", 25, func(p *plan) bool { return isStream(p) && !isSuperStream(p) }, func(p *plan, _ dice) any {
		p.streamCfg.Options.BindingKeys = []string{"eu", "us"}
		return nil
	}},
	{"classic", 25, isQueue, to(func(p *plan) *broker.QueueType { return &p.cfg.QueueOptions.Type }, broker.Classic)},
	{"auto", 15, nil, to(func(p *plan) *acking.Mode { return &p.cfg.Acking }, acking.Auto)},
	{"queue-partitions", 15, all(isQueue, isManual), to(func(p *plan) *int { return &p.cfg.Partitions }, 1, 2, 3, 5)},
	{"no-dead-letter", 12, isQueue, to(func(p *plan) *bool { return &p.cfg.QueueOptions.NoDeadLetter }, true)},
	{"own-dlx", 15, func(p *plan) bool { return isQueue(p) && !p.cfg.QueueOptions.NoDeadLetter }, to(func(p *plan) *string { return &p.cfg.QueueOptions.DeadLetterExchange }, source+".dlx")},
	{"ack-timeout", 15, isQueue, to(func(p *plan) *time.Duration { return &p.cfg.QueueOptions.AckTimeout }, 2*time.Minute)},
	{"rabbitmq-4.3", 35, nil, nil},
	{"latency", 40, nil, to(func(p *plan) *time.Duration { return &p.latency }, time.Millisecond, 20*time.Millisecond)},

	// The stream protocol.
	{"native-reader", 50, isStream, nil},
	{"native-publisher", 40, isStream, nil},
	{"native-timeout", 25, isNative, to(func(p *plan) *time.Duration { return &p.nativeTimeout }, 2*time.Second, 5*time.Second)},
	{"producer", 50, publishesNatively, nil},
	{"lost-confirms", 50, publishesNatively, nil},
	{"large-bodies", 25, publishesNatively, func(p *plan, d dice) any {
		body := make([]byte, 70<<10) // two do not fit one write, so a cut can leave some unwritten
		for _, m := range p.messages[:min(len(p.messages), 20)] {
			if d.percent(60) {
				m.body = body
			}
		}
		return nil
	}},
	{"filter", 45, readsNatively, drawFilter},
	{"unfiltered", 40, isFiltered, to(func(p *plan) *bool { return &p.streamCfg.Filter.Unfiltered }, true)},
	{"filter-value", 40, isFiltered, drawFilterValue},

	// Who takes the messages, and how.
	{"members", 35, nil, to(func(p *plan) *int { return &p.members }, 2)},
	{"more-members", 70, isPartitioned, to(func(p *plan) *int { return &p.members }, 2, 3)},
	{"group", 100, func(p *plan) bool { return isStream(p) && (p.members > 1 || p.seed%2 == 0) }, to(func(p *plan) *string { return &p.streamCfg.Group }, "g")},
	{"workers", 80, nil, to(func(p *plan) *int { return &p.cfg.Workers }, 2, 4, 8)},
	{"next", 20, nil, nil},
	{"pool", 30, isRun, func(p *plan, d dice) any {
		p.poolSize = pick(d, 1, 2, 3, 6, 12)
		p.cfg.Pool = pool.New(p.poolSize)
		return p.poolSize
	}},
	{"whole-pool", 30, isPooled, to(func(p *plan) *int { return &p.cfg.Workers }, 0)},
	{"weight", 50, isPooled, to(func(p *plan) *int { return &p.cfg.Weight }, 2, 10, 1_000_000)},
	{"neighbour", 60, isPooled, to(func(p *plan) *int { return &p.neighbourWeight }, 1, 5, 1000)},
	{"batch", 30, nil, to(func(p *plan) *int { return &p.cfg.BatchSize }, 2, 5, 16)},
	{"batch-wait", 30, func(p *plan) bool { return p.drawn["batch"] }, to(func(p *plan) *time.Duration { return &p.cfg.BatchWait }, 3*time.Second, 30*time.Second)},
	{"prefetch", 45, isManual, func(p *plan, d dice) any {
		p.window = max(pick(d, 1, 3, 10, 200), p.cfg.BatchSize)
		p.cfg.Prefetch = prefetch.Fixed(p.window)
		return p.window
	}},
	{"ack-delay", 15, all(isQueue, isManual), to(func(p *plan) *time.Duration { return &p.cfg.AckDelay }, 500*time.Millisecond)},
	{"max-ahead", 35, isStream, func(p *plan, d dice) any {
		p.streamCfg.MaxAhead, p.streamCfg.FlushCount = pick(d, 16, 32), pick(d, 1, 8)
		return p.streamCfg.MaxAhead
	}},
	{"remote-control", 15, nil, to(func(p *plan) *bool { return &p.cfg.RemoteControl }, true)},

	// Order.
	{"key", 55, nil, func(p *plan, _ dice) any {
		p.cfg.Key = func(e *envelope.Envelope) string { return e.CorrelationID }
		return nil
	}},
	{"unordered-retries", 25, all(isQueue, isKeyed), to(func(p *plan) *bool { return &p.cfg.UnorderedRetries }, true)},
	{"no-single-active", 12, all(isQueue, isKeyed, not(isPartitioned)), to(func(p *plan) *bool { return &p.cfg.NoSingleActiveConsumer }, true)},
	{"single-active", 15, func(p *plan) bool { return isQueue(p) && !isKeyed(p) }, to(func(p *plan) *bool { return &p.cfg.QueueOptions.SingleActiveConsumer }, true)},

	{"scheduled", 25, all(isQueue, not(isOrdered)), func(p *plan, d dice) any {
		for _, m := range p.messages {
			m.wait = pick(d, 0, 0, 100*time.Millisecond, 900*time.Millisecond, 7*time.Second, 100*time.Second)
		}
		return nil
	}},

	// Failures and limits.
	{"retry-policy", 50, isManual, func(p *plan, d dice) any {
		attempts, delay := pick(d, 1, 2, 4), pick(d, 50*time.Millisecond, 3*time.Second, 20*time.Second)
		p.cfg.Retry = retry.Policy{MaxAttempts: attempts, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(delay) }}
		return fmt.Sprint(attempts, "x", delay)
	}},
	{"breaker", 30, isManual, func(p *plan, d dice) any {
		p.cfg.Breaker = &retry.Breaker{Sample: pick(d, 0, 2, 4), FailureRatio: pick(d, 0, 0.5), ProbeInterval: pick(d, 0, 20*time.Second)}
		return *p.cfg.Breaker
	}},
	{"rate-limit", 25, nil, func(p *plan, d dice) any {
		p.cfg.RateLimit = rate.NewLimiter(pick[rate.Limit](d, 0.5, 5, 100), pick(d, 1, 4))
		return fmt.Sprint(p.cfg.RateLimit.Limit(), "/s,", p.cfg.RateLimit.Burst())
	}},
	{"handler-timeout", 25, nil, to(func(p *plan) *time.Duration { return &p.cfg.HandlerTimeout }, time.Second, 30*time.Second)},
	{"stuck-after", 30, nil, to(func(p *plan) *time.Duration { return &p.cfg.StuckAfter }, 10*time.Second)},
	{"drain", 50, nil, to(func(p *plan) *time.Duration { return &p.cfg.Drain }, 100*time.Millisecond, 2*time.Second, 10*time.Minute)},
	{"stop-early", 15, nil, func(p *plan, d dice) any {
		p.stopAfter = 1 + d.IntN(len(p.messages))
		return p.stopAfter
	}},

	// Crash protection, and what earlier processes have left.
	{"no-crash-protection", 15, isQueue, to(func(p *plan) *bool { return &p.cfg.NoCrashProtection }, true)},
	{"handed-back", 50, isQuorum, func(p *plan, d dice) any {
		p.handedBack, p.returns = min(pick(d, 1, 3, 10, 40), len(p.messages)), pick(d, 3, 4, 7)
		if isKeyed(p) && p.window > 0 { // a quorum queue reorders what comes back twice in different amounts
			p.handedBack = min(p.handedBack, p.window)
		} else if isPartitioned(p) {
			p.handedBack = min(p.handedBack, leastPartitionWindow)
		}
		for _, m := range p.messages[:p.handedBack] {
			m.delay = 0
		}
		return fmt.Sprint(p.handedBack, "x", p.returns)
	}},
	{"left-suspects", 25, isCrashProtected, func(p *plan, d dice) any {
		n := pick(d, 1, 2)
		if isOrdered(p) && p.messages[0].key == p.messages[1].key { // only one of a key is ever started
			n = 1
		}
		for _, m := range p.messages[:n] {
			m.suspect, m.delay = true, 0
		}
		return n
	}},
}
