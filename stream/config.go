package stream

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/share"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

const (
	defaultFlushInterval  = time.Second
	defaultFlushCount     = 1000
	defaultMaxAhead       = 10_000
	defaultCommitAttempts = 4
)

// Config holds a Reader's options. Only Stream is required.
type Config struct {
	// Stream is the stream or super stream to read, and Options describes it.
	Stream  string
	Options Options

	// NoDeclare declares neither the stream nor the dead-letter queue. A member
	// of a Group still declares its locks, and what it needs to hear the others.
	NoDeclare bool

	// Transport, when set, delivers the messages in place of AMQP, and much faster. See package native.
	// It also reads compressed batches, and gives Status its Lag. The Reader does not close it.
	Transport Transport

	// Filter, when set, picks the messages to read. It needs a Transport. All members of a Group need the same.
	Filter Filter

	// Group names the readers that share positions, and needs a Store that they
	// all reach. They share the partitions evenly, and one at a time reads each.
	// Those that are left over stand by. With no Group, every Reader gets every message.
	Group string

	// Store keeps the positions. The Reader does not close it. With none, each
	// new Reader starts at From.
	Store offset.Store

	// From is where to start in a partition that has no stored position. The
	// default is the first message. It is pinned to an offset by New or Assign.
	From Point

	// Assign lists the partitions to read at first. Empty means all. A member
	// of a Group reads those of them that the group gives it.
	Assign []int

	// Acking is [acking.Manual] by default: a position stays below the lowest
	// message with no verdict. With [acking.Auto] it advances as messages are
	// handed out, so a crash or a failure skips those being handled.
	Acking acking.Mode

	// Positions are stored every FlushInterval, whenever a partition's has
	// advanced by FlushCount messages, and at Close. Zero means 1 s and 1000.
	FlushInterval time.Duration
	FlushCount    int

	// MaxAhead is how many messages of a partition may be read beyond its stored
	// position. It bounds what a crash repeats, and how far reading goes past a
	// message with no verdict, or while the Store is down. Zero means 10,000,
	// or twice FlushCount if that is more.
	MaxAhead int

	// CommitAttempts is how often Commit, a move and Close try the Store before
	// they fail, 50 ms to 2 s apart. Zero means 4.
	CommitAttempts int

	// Prefetch bounds the messages of a partition that have no verdict yet. As
	// many more can wait behind them. Here an adaptive window, which is the
	// default, is as large as its bounds allow, up to 16 MiB over all partitions,
	// with up to 32 MiB behind it. It always has room for Workers times BatchSize
	// messages, and for 4, with up to twice as many behind them.
	Prefetch prefetch.Policy

	// Retry says how often and when a failed message runs again. It waits in
	// this process, holding its key but no worker, and is then dead-lettered.
	// The default is 5 attempts, 1, 2, 4 and 8 seconds apart. Manual mode only.
	Retry retry.Policy

	// OnGap is called when messages can no longer be read. The gap is logged in any
	// case. If it returns nil or is not set, reading goes on with the oldest
	// message there is. An error closes the Reader, with the position unchanged.
	// The partition waits for it, so it must not move, unassign or close the Reader.
	OnGap func(*GapError) error

	// Inspector lets the Reader report every compressed batch as a gap, and find
	// named partitions. The default is the Transport, or the Store if that is a brokerstore.Store.
	// The Reader does not close it.
	Inspector Inspector

	// Workers is how many handlers Run runs at once. Zero means 1, or with a Pool all of its workers.
	Workers int

	// Pool, when set, bounds the handlers of all who share it. While others want its workers
	// too, this one gets their time in proportion to Weight, from 1 to 1,000,000. Zero means 1.
	// It needs Run or RunBatch. A batch takes one worker.
	Pool   *pool.Pool
	Weight int

	// Key, when set, orders messages: those with equal keys run one at a time,
	// in stream order, also through retries. An empty key is unordered. Without
	// Key, later messages pass one that waits for a retry, even with one worker.
	Key func(*envelope.Envelope) string

	// BatchSize is the most that RunBatch and NextBatch hand out at once, and
	// BatchWait how long the first of them waits for the rest. A batch can mix
	// partitions. Zero means 1 and 100 ms.
	BatchSize int
	BatchWait time.Duration

	// RateLimit, when set, paces handler runs at one token for each message.
	RateLimit *rate.Limiter

	// Breaker, when set, pauses the Reader while nearly everything fails.
	// Manual mode only.
	Breaker *retry.Breaker

	// HandlerTimeout ends the context of each handler run after this long. Zero
	// means no limit.
	HandlerTimeout time.Duration

	// StuckAfter is how long handlers can run with none finishing or calling
	// [envelope.Envelope.Progress] before Status says Stuck, which fails a liveness
	// probe. Zero means 5 minutes, or twice HandlerTimeout if that is more.
	StuckAfter time.Duration

	// Drain is how long a shutdown or a handover lets running handlers finish before
	// it ends their contexts. Closing takes up to 5 s more. Zero means 25 s.
	Drain time.Duration

	// RemoteControl lets an operator see this Reader and pause it, through the broker, with the ackq
	// command or the console. Its name there is Stream + "@" + Group, with "ungrouped" for no Group.
	// Even with NoDeclare it needs every permission on the names that begin with that name + ".ackq.".
	RemoteControl bool
}

func (cfg Config) withDefaults() Config {
	cfg.Workers, cfg.Drain = cfg.options().MaxWorkers(), cmp.Or(cfg.Drain, engine.DefaultDrain)
	cfg.FlushInterval, cfg.FlushCount = cmp.Or(cfg.FlushInterval, defaultFlushInterval), cmp.Or(cfg.FlushCount, defaultFlushCount)
	cfg.MaxAhead = cmp.Or(cfg.MaxAhead, max(defaultMaxAhead, 2*cfg.FlushCount, cfg.BatchSize))
	cfg.BatchSize, cfg.CommitAttempts = cmp.Or(cfg.BatchSize, 1), cmp.Or(cfg.CommitAttempts, defaultCommitAttempts)
	return cfg
}

// groupedName returns the name of what the group keeps on the broker for a stream.
// A group has no @ in it, so no two pairs give the same name.
func (cfg *Config) groupedName(stream string) string {
	return stream + "@" + cmp.Or(cfg.Group, "ungrouped")
}

func (cfg *Config) auto() bool { return cfg.Acking == acking.Auto }

func (cfg *Config) limits() (window.Limits, error) {
	return window.LimitsOf(window.Spec(cfg.Prefetch), cfg.options().MaxWorkers(), max(cfg.BatchSize, 1))
}

func (cfg *Config) options() engine.Options {
	return engine.Options{
		Retry: policy.Retry(cfg.Retry), Workers: cfg.Workers, Key: cfg.Key, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, RateLimit: cfg.RateLimit,
		Breaker: (*policy.Breaker)(cfg.Breaker), HandlerTimeout: cfg.HandlerTimeout, StuckAfter: cfg.StuckAfter, Drain: cfg.Drain,
		Pool: (*share.Pool)(cfg.Pool), Weight: cfg.Weight,
	}
}

// Validate reports the first mistake in cfg, with no need for a connection. New makes
// the same checks, and can also fail for what it finds on the broker or in the Store.
func (cfg Config) Validate() error {
	if err := cfg.check(); err != nil {
		return fmt.Errorf("stream: %w", err)
	}
	return nil
}

func (cfg *Config) check() error {
	switch {
	case cfg.Stream == "":
		return errors.New("Config.Stream is empty; name the stream to read")
	case strings.Contains(cfg.Group, "@"):
		return errors.New("Config.Group has an @, which separates it from the stream in the names of queues; remove it")
	case cfg.Group != "" && cfg.Store == nil:
		return errors.New("Config.Group needs a Config.Store, from which the next member takes over; see package brokerstore")
	case cfg.FlushInterval < 0 || cfg.FlushCount < 0 || cfg.MaxAhead < 0 || cfg.CommitAttempts < 0:
		return errors.New("Config.FlushInterval, FlushCount, MaxAhead and CommitAttempts cannot be negative; 0 means the default")
	case cfg.MaxAhead > 0 && cfg.MaxAhead < cfg.BatchSize:
		return fmt.Errorf("Config.MaxAhead is %d, which cannot hold a batch of %d; raise it", cfg.MaxAhead, cfg.BatchSize)
	}
	if err := topology.CheckQueueName(cfg.groupedName(cfg.Stream)); err != nil {
		return fmt.Errorf("Config.Stream and Group name a queue together: %w", err)
	}
	if err := cmp.Or(cfg.options().Validate(cfg.Acking), cfg.Filter.check(cfg.Transport)); err != nil {
		return err
	} else if _, err := cfg.limits(); err != nil {
		return fmt.Errorf("Config.Prefetch: %w", err)
	}
	_, err := cfg.Options.template()
	return err
}
