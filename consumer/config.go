package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/share"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

const (
	defaultAckBatch = 256
	defaultAckDelay = 2 * time.Millisecond

	defaultAckTimeout = 30 * time.Minute // the broker's

	// stopGrace is the least time that a shutdown gives the broker to take the last acks.
	stopGrace = 2 * time.Second
)

// Config holds a Consumer's options. Only Queue is required.
type Config struct {
	// Queue is the queue to consume. It may be empty for an exclusive queue,
	// which then gets a unique name and is deleted with the Consumer.
	Queue string

	// QueueOptions gives the queue's type, bindings, limits and dead-lettering.
	// The default is a quorum queue that dead-letters to Queue + ".dlq".
	QueueOptions broker.QueueOptions

	// Partitions, from 1 to 1024, splits Queue into that many queues, which the Consumers of all
	// processes share evenly among themselves. Publishers need the same count, and their
	// key picks the partition. Messages are ordered as with Key, which defaults to the
	// publisher's key. The default window of each partition is fixed, at 384 divided by
	// their number, and from 32 to 128, but at least two batches. Manual mode only.
	Partitions int

	// NoDeclare declares nothing, for a user without configure permission. The
	// queue, its dead-letter queue and its delay queues must exist: see
	// [broker.Conn.DeclareQueue] and [retry.Declare]. QueueOptions should
	// still describe the queue, since it cannot be checked.
	NoDeclare bool

	// Acking is [acking.Manual] by default. [acking.Auto] can lose messages.
	Acking acking.Mode

	// Prefetch sizes the window of unacked messages. By default it follows the
	// load. Manual mode only.
	Prefetch prefetch.Policy

	// AckBatch and AckDelay say when acks are sent, merged: once that many have
	// gathered, or that long after the first. A small window sends them sooner,
	// and so does Commit; a resize of the window can hold them for 100 ms. A
	// crash repeats the messages whose acks were waiting.
	// Zero means 256 and 2 ms. Manual mode only.
	AckBatch int
	AckDelay time.Duration

	// Retry says how often and when a failed message runs again. The default
	// is 5 attempts, 1, 2, 4 and 8 seconds apart. Manual mode only.
	Retry retry.Policy

	// Workers is how many handlers Run runs at once. Zero means 1, or with a Pool all of its workers.
	Workers int

	// Pool, when set, bounds the handlers of all who share it. While others want its workers
	// too, this one gets their time in proportion to Weight, from 1 to 1,000,000. Zero means 1.
	// It needs Run or RunBatch. A batch takes one worker.
	Pool   *pool.Pool
	Weight int

	// Key, when set, orders messages. Those with equal keys run one at a time,
	// in queue order, while other keys run beside them; an empty key is
	// unordered. It is called once for each delivery, and must be quick.
	//
	// The queue is declared with a single active consumer. A message that is
	// retried, postponed or requeued waits in this process, unacked, holding its
	// key but no worker; a wait that would outlast the queue's AckTimeout is
	// refused. The default window is fixed, at 16 for each worker or at least 64.
	// In Auto mode order holds only within one process, and only under Run.
	Key func(*envelope.Envelope) string

	// UnorderedRetries sends a retried or postponed message through the broker
	// even if it has a key, so that later ones of its key overtake it.
	UnorderedRetries bool

	// NoSingleActiveConsumer lets every consumer of a keyed queue receive at once. Order
	// then holds only within each of them, and not across a reconnect.
	NoSingleActiveConsumer bool

	// BatchSize is the most that RunBatch and NextBatch hand out at once, and
	// BatchWait how long the first of them waits for the rest. A batch has at
	// most one message of each key. Zero means 1 and 100 ms.
	BatchSize int
	BatchWait time.Duration

	// RateLimit, when set, paces handler runs, retries included, at one token for
	// each message. A batch is no larger than its burst. It can be shared among
	// consumers, and changed while they run.
	RateLimit *rate.Limiter

	// Breaker, when set, pauses the Consumer while nearly everything fails.
	// Manual mode only.
	Breaker *retry.Breaker

	// NoCrashProtection turns off the search for a message that kills the
	// process. By default, under Run and RunBatch on a quorum queue, a message
	// that keeps coming back is held in Queue + ".suspects" while it runs. If the
	// process dies meanwhile it next runs alone, and after 3 crashes alone it is
	// dead-lettered. Other messages wait for that no more than 5 s at a time.
	NoCrashProtection bool

	// HandlerTimeout ends the context of each handler run after this long. A
	// handler that ignores its context keeps its worker. Zero means no limit
	// but the queue's AckTimeout: a message that outlasts that 3 times is dead-lettered.
	HandlerTimeout time.Duration

	// StuckAfter is how long handlers can run with none finishing or calling
	// [envelope.Envelope.Progress] before Status says Stuck, which fails a liveness
	// probe. Zero means 5 minutes, or twice HandlerTimeout if that is more.
	StuckAfter time.Duration

	// Drain is how long a shutdown lets running handlers finish before it ends
	// their contexts. Closing takes up to 3 s more. Zero means 25 s.
	Drain time.Duration

	// RemoteControl lets an operator see this Consumer and pause it, through the broker, with
	// the ackq command or the console. Even with NoDeclare it needs every permission on the
	// names that begin with Queue + ".ackq.". The queue must have a name.
	RemoteControl bool
}

// Validate reports the first mistake in cfg, with no need for a connection. New makes
// the same checks, and can also fail for what it finds on the broker.
func (cfg Config) Validate() error {
	if _, err := cfg.build(); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	return nil
}

// build checks cfg, and returns a Consumer with all that needs no connection.
func (cfg Config) build() (_ *Consumer, err error) {
	if cfg.Partitions != 0 && cfg.Key == nil {
		cfg.Key = func(e *envelope.Envelope) string { return e.RoutingKey }
	}
	if err = cfg.check(); err != nil {
		return nil, err
	}
	cfg.Queue = cmp.Or(cfg.Queue, "ackq."+uuid.NewString())
	cfg.Workers, cfg.BatchSize = cfg.options().MaxWorkers(), cmp.Or(cfg.BatchSize, 1)
	cfg.AckBatch, cfg.AckDelay = cmp.Or(cfg.AckBatch, defaultAckBatch), cmp.Or(cfg.AckDelay, defaultAckDelay)
	c := &Consumer{cfg: cfg}
	if c.limits, err = window.LimitsOf(window.Spec(cfg.Prefetch), cfg.Workers, cfg.BatchSize); err != nil {
		return nil, fmt.Errorf("Config.Prefetch: %w", err)
	}
	if cfg.Partitions != 0 && !c.limits.Explicit {
		c.limits = partitionWindow(&cfg)
	} else if cfg.Key != nil && !c.limits.Explicit { // workers that wait for keys would mislead the controller
		n := c.limits.Default(max(4*cfg.Workers, cfg.slots()))
		c.limits = window.Limits{Min: n, Max: n}
	}
	if c.queue, err = topology.NewQueue(cfg.Queue, topology.Options[broker.QueueType, broker.Binding](cfg.QueueOptions)); err != nil {
		return nil, fmt.Errorf("Config.Queue and QueueOptions: %w", err)
	}
	if cfg.Partitions != 0 {
		if c.partitions, err = newPartitions(c); err != nil {
			return nil, err
		}
		c.queue = c.partitions.queue.Partition(0)
	}
	if cfg.Key != nil && !cfg.NoSingleActiveConsumer && !c.queue.Exclusive { // an existing queue without it causes only a warning
		c.queue.Args[topology.ArgSingleActive] = true
	}
	if why := whyFixed(&topology.Found{Queue: c.queue, Verified: !cfg.NoDeclare}); why != "" && c.limits.Explicit && c.limits.Adaptive() {
		return nil, fmt.Errorf("Config.Prefetch cannot be adaptive on a queue that %s; use prefetch.Fixed or the default", why)
	}
	return c, nil
}

func (cfg *Config) options() engine.Options {
	return engine.Options{
		Retry: policy.Retry(cfg.Retry), Workers: cfg.Workers, Key: cfg.Key, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, RateLimit: cfg.RateLimit,
		Breaker: (*policy.Breaker)(cfg.Breaker), HandlerTimeout: cfg.HandlerTimeout, StuckAfter: cfg.StuckAfter, Drain: cfg.Drain,
		Pool: (*share.Pool)(cfg.Pool), Weight: cfg.Weight,
	}
}

func (cfg *Config) auto() bool { return cfg.Acking == acking.Auto }

// slots is how many messages can be handled at once.
func (cfg *Config) slots() int { return min(cfg.Workers*cfg.BatchSize, window.Max) }

func (cfg *Config) ordered() bool { return cfg.Key != nil && !cfg.UnorderedRetries }

// temporary queues have no delay queues, which would outlive them.
func (cfg *Config) temporary() bool { return cfg.QueueOptions.Exclusive || cfg.QueueOptions.AutoDelete }

// rules says which verdicts make a message wait here, unacked, in Manual mode.
func (cfg *Config) rules(ackTimeout time.Duration) (r engine.Rules) {
	if cfg.temporary() {
		r.InPlace = []envelope.Outcome{envelope.Retried, envelope.Postponed}
	}
	if r.InPlaceWithKey = r.InPlace; cfg.ordered() {
		r.InPlaceWithKey = []envelope.Outcome{envelope.Retried, envelope.Postponed, envelope.Requeued}
	}
	if r.InPlaceWithKey != nil {
		r.MaxWait = ackTimeout / 10 * 9 // the rest is for the handler
	}
	return r
}

// checkWaits reports a retry policy whose waits in place would outlast the ack timeout.
func (cfg *Config) checkWaits(ackTimeout time.Duration) error {
	limit := cfg.rules(ackTimeout).MaxWait
	// Each step replays the BackOff from its start, so the search has a bound.
	for attempt, total := 1, time.Duration(0); limit > 0 && attempt <= 2000; attempt++ {
		delay, again := cfg.Retry.Delay(attempt)
		if !again {
			break
		}
		if total += delay; total > limit {
			return fmt.Errorf("Config.Retry waits %v over its first %d retries, but here a message waits unacked, and the broker's "+
				"ack timeout leaves it %v; shorten the retries, raise QueueOptions.AckTimeout, or with Key set UnorderedRetries", total, attempt, limit)
		}
	}
	return nil
}

func (cfg *Config) check() error {
	switch auto := cfg.auto(); {
	case cfg.Queue == "" && (!cfg.QueueOptions.Exclusive || cfg.NoDeclare):
		return errors.New("Config.Queue is empty; name the queue to consume")
	case cfg.Queue == "" && cfg.RemoteControl:
		return errors.New("Config.RemoteControl needs a name by which an operator finds the queue; set Config.Queue, or remove it")
	case auto && cfg.Prefetch != (prefetch.Policy{}):
		return errors.New("Config.Prefetch has no effect in Auto mode, where ackq controls the flow; remove it or use Manual mode")
	case auto && (cfg.AckBatch != 0 || cfg.AckDelay != 0):
		return errors.New("Config.AckBatch and AckDelay have no effect in Auto mode, which needs no verdicts; remove them or use Manual mode")
	case cfg.AckBatch < 0 || cfg.AckDelay < 0:
		return errors.New("Config.AckBatch or AckDelay is negative; 0 means the default")
	case cfg.Key == nil && (cfg.UnorderedRetries || cfg.NoSingleActiveConsumer):
		return errors.New("Config.UnorderedRetries and NoSingleActiveConsumer have no effect without Config.Key; set it or remove them")
	case cfg.NoSingleActiveConsumer && cfg.QueueOptions.SingleActiveConsumer:
		return errors.New("Config.NoSingleActiveConsumer and QueueOptions.SingleActiveConsumer contradict each other; set one")
	}
	if err := cfg.options().Validate(cfg.Acking); err != nil || cfg.auto() {
		return err
	}
	return cfg.checkWaits(cmp.Or(cfg.QueueOptions.AckTimeout, defaultAckTimeout))
}
