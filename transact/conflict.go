package transact

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/link"
)

// isConflict reports whether a statement failed only because of another transaction:
// by a deadlock, a lock timeout or a serialization failure. A new transaction may succeed.
func isConflict(err error) bool {
	if state := sqlState(err); state != "" {
		return state == "40001" || state == "40P01" || state == "55P03"
	}
	return slices.Contains([]int{mysqlDeadlock, mysqlLockTimeout, mysqlRowChanged}, mysqlNumber(err))
}

// sqlState returns the code of an error from PostgreSQL, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

func retryConflicts(ctx context.Context, f func() error) error {
	for again := (retrier{}); ; {
		if err := f(); err == nil || !isConflict(err) || !again.wait(ctx) {
			return err
		}
	}
}

// A retrier paces the tries of something that fails for a reason outside the message.
type retrier struct {
	firstFailure time.Time
	pauses       backoff.BackOff
}

func (r *retrier) hasFailed() bool { return r.pauses != nil }

// wait pauses after a failure. It reports false once the failures have gone on for retryTimeout, or ctx ends.
func (r *retrier) wait(ctx context.Context) bool {
	if !r.hasFailed() {
		r.firstFailure, r.pauses = time.Now(), link.NewBackOff()
	}
	return time.Since(r.firstFailure) < retryTimeout && link.SleepBackOff(ctx, r.pauses)
}
