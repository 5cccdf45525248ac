// Package retry says when a failed message runs again, and where it waits.
//
// It waits on the broker, in delay queues that lead
// straight back to its queue Q. So a delay holds no worker and no prefetch slot, outlives
// the process, and reaches no other queue on the message's exchange. The exceptions,
// which wait in the process, are messages with a key, in a temporary queue or in a stream.
//
// A delay is never early, and on a healthy broker at most a second late. From one
// second on it passes through queues that the whole vhost shares, named ackq.delay.*.
//
// A shorter delay goes to Q.retry.<tier>, and so does every delay of a consumer that may
// not declare the shared queues. Tiers double from 125 ms to some 8 years. A delay goes to
// the smallest that holds it, where it can be late behind a longer one.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/topology"
)

// A Policy says how often a message is tried and how long it waits in between.
// The zero value tries 5 times, waiting 1, 2, 4 and 8 seconds.
type Policy struct {
	// MaxAttempts is the number of handler runs, the first included, after
	// which a message is dead-lettered. Zero means 5, and 1 means no retries.
	MaxAttempts int

	// BackOff returns a new source of delays, of github.com/cenkalti/backoff/v4.
	// Nil means 1 s, 2 s, 4 s and so on, up to 256 s.
	//
	// A message carries only its attempt count, so each failure takes a new
	// BackOff and advances it that many times. [backoff.Stop] dead-letters the
	// message; an exponential BackOff says that for any one delay beyond its
	// MaxElapsedTime, 15 minutes unless set to 0. Delays under 50 ms count as
	// 50 ms. It is called from many goroutines.
	BackOff func() backoff.BackOff
}

// Delay returns the wait after a failure of the given attempt, counted from 1.
// It reports false if the message is dead-lettered instead.
func (p Policy) Delay(attempt int) (time.Duration, bool) { return policy.Retry(p).Delay(attempt) }

// Permanent marks err as one that retrying cannot cure. A handler that returns
// it, or passes it to Retry, dead-letters the message at once. It is the same
// as [backoff.Permanent], and survives wrapping and joining. The Permanent of
// backoff/v5 counts too; its RetryAfter does not. Permanent(nil) is nil.
func Permanent(err error) error { return backoff.Permanent(err) }

// Declare creates the tiers of queue for delays up to longest, and the shared delay
// queues too if the user may.
//
// Run this beforehand, as a user who may, for a consumer that has no permission
// to declare. Any other consumer makes what it needs on first use.
//
// For a partitioned queue it creates those of each partition, so declare that queue first. While
// a plain queue has the same name, pass the name of each partition, such as "orders-3".
func Declare(ctx context.Context, conn *broker.Conn, queue string, longest time.Duration) error {
	if conn == nil {
		return errors.New("retry: conn is nil; get one from broker.Dial")
	}
	if err := topology.CheckQueueName(queue); err != nil {
		return fmt.Errorf("retry: %w", err)
	}
	c := handle.Link(conn)
	declarer := topology.Declarer{Log: c.Log}
	queues, err := queuesOf(ctx, conn, queue)
	for _, name := range queues {
		for tier := topology.Tier(0); tier <= topology.Tier(longest) && err == nil; tier *= 2 {
			q := topology.DelayQueue(name, tier)
			_, err = link.Do(ctx, c.Consume, func(s *link.Session) (topology.Found, error) { return declarer.Queue(s, &q) })
		}
	}
	if err == nil && longest >= delay.Min {
		if err = handle.Levels(conn).Declare(ctx, longest); errors.Is(err, delay.ErrDenied) {
			return nil // a consumer with the same permissions uses the tiers
		}
	}
	if err != nil {
		return fmt.Errorf("retry: %w", err)
	}
	return nil
}
