package consumer

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

const (
	defaultDrain    = 25 * time.Second
	defaultAckBatch = 256
	defaultAckDelay = 2 * time.Millisecond
)

// Config holds a Consumer's options. Only Queue is required.
type Config struct {
	// Queue is the queue to consume. It may be empty for an exclusive queue,
	// which then gets a unique name and is deleted with the Consumer.
	Queue string

	// QueueOptions gives the queue's type, bindings, limits and dead-lettering.
	// The default is a quorum queue that dead-letters to Queue + ".dlq".
	QueueOptions broker.QueueOptions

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

	// Workers is how many handlers Run runs at once. Zero means 1.
	Workers int

	// HandlerTimeout ends the context of each handler run after this long. A
	// handler that ignores its context keeps its worker. Zero means no limit
	// but the queue's AckTimeout.
	HandlerTimeout time.Duration

	// Drain is how long a shutdown lets running handlers finish before it ends
	// their contexts. Closing takes up to 3 s more. Zero means 25 s.
	Drain time.Duration
}

func (cfg *Config) check() error {
	auto := cfg.Acking == acking.Auto
	switch {
	case cfg.Queue == "" && (!cfg.QueueOptions.Exclusive || cfg.NoDeclare):
		return errors.New("Config.Queue is empty; name the queue to consume")
	case cfg.Acking != acking.Manual && !auto:
		return fmt.Errorf("Config.Acking is %v; use acking.Manual or acking.Auto", cfg.Acking)
	case auto && cfg.Prefetch != (prefetch.Policy{}):
		return errors.New("Config.Prefetch has no effect in Auto mode, where the broker ignores it; remove it or use Manual mode")
	case auto && (cfg.Retry.MaxAttempts != 0 || cfg.Retry.BackOff != nil):
		return errors.New("Config.Retry has no effect in Auto mode, where a message is gone once delivered; remove it or use Manual mode")
	case auto && (cfg.AckBatch != 0 || cfg.AckDelay != 0):
		return errors.New("Config.AckBatch and AckDelay have no effect in Auto mode, which sends no acks; remove them or use Manual mode")
	case cfg.AckBatch < 0 || cfg.AckDelay < 0:
		return errors.New("Config.AckBatch or AckDelay is negative; 0 means the default")
	case cfg.Retry.MaxAttempts < 0:
		return fmt.Errorf("Config.Retry.MaxAttempts is %d; use 1 or more, or 0 for the default", cfg.Retry.MaxAttempts)
	case cfg.Retry.BackOff != nil && cfg.Retry.BackOff() == nil:
		return errors.New("Config.Retry.BackOff returned nil; leave it unset for the default")
	case cfg.Workers < 0 || cfg.Workers > window.Max:
		return fmt.Errorf("Config.Workers is %d; use 1 to %d, or 0 for 1", cfg.Workers, window.Max)
	case cfg.HandlerTimeout < 0:
		return errors.New("Config.HandlerTimeout is negative; 0 means no limit")
	case cfg.Drain < 0:
		return errors.New("Config.Drain is negative; 0 means 25s")
	}
	return nil
}
