package link

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// BackOffResetAfter is how long a connection or subscription must last before its backoff is
	// reset. If it ends sooner, the backoff keeps growing.
	BackOffResetAfter = 2 * time.Second

	minPause = 10 * time.Millisecond
	maxPause = 2 * time.Second
)

// NewBackOff returns the backoff for anything that ackq retries forever: 50 ms
// doubling to 2 s, with 50% jitter.
func NewBackOff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(maxPause),
		backoff.WithMaxElapsedTime(0),
	)
}

// SleepBackOff sleeps for b's next interval, and reports whether ctx is still active. It
// sleeps for at least minPause, and treats backoff.Stop as maxPause.
func SleepBackOff(ctx context.Context, b backoff.BackOff) bool {
	d := b.NextBackOff()
	if d == backoff.Stop {
		d = maxPause
	}
	return Sleep(ctx, max(d, minPause))
}

// Sleep waits for d, and reports whether ctx is still active.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
