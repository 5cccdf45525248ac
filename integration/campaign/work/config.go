package work

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

const (
	// Heartbeat is half the default, to shorten the faults that must last longer than two heartbeats.
	Heartbeat = 5 * time.Second

	// RetryDelay is the time between two attempts.
	RetryDelay = time.Second

	// MaxAttempts is how often a poison message runs before it is dead-lettered.
	MaxAttempts = 4

	// Drain is how long a worker's shutdown waits for its handlers.
	Drain = 10 * time.Second
)

var retries = retry.Policy{MaxAttempts: MaxAttempts, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(RetryDelay) }}

// Queue returns the options of a queue's consumer.
func Queue(name string) consumer.Config {
	cfg := consumer.Config{Queue: name, Workers: 8, Retry: retries, Drain: Drain}
	switch Lane(name) {
	case Batch:
		cfg.Workers, cfg.BatchSize = 2, 20
	case Keyed:
		cfg.Key = keyOf
	case Payments:
		cfg.Workers = 3
	case Receipts:
		cfg.Workers, cfg.Key = 4, keyOf
	}
	return cfg
}

// Stream returns the options of the stream's reader.
func Stream(store offset.Store) stream.Config {
	return stream.Config{
		Stream: string(Events), Options: stream.Options{Partitions: EventPartitions}, Group: Group, Store: store,
		Key: keyOf, Workers: 2, BatchSize: 100, BatchWait: 20 * time.Millisecond, Retry: retries, Drain: Drain,
	}
}

func keyOf(e *envelope.Envelope) string { return e.CorrelationID }
