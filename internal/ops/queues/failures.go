package queues

import (
	"errors"
	"time"

	"github.com/ackq/ackq/broker"
)

// The broker logs an error for each lookup that fails. So a Monitor repeats such a lookup only
// after a pause, which starts at firstPause and triples up to a limit.
const (
	firstPause       = 5 * time.Second
	maxPause         = 5 * time.Minute
	maxPauseWhenDown = 15 * time.Second // an operator waits to see it come back

	// closingPause follows a lookup at which the broker closed the connection, which workers may share.
	closingPause = time.Hour
)

// A failure is the last result of a lookup that keeps failing. The zero value is none.
type failure struct {
	err   error
	at    time.Time
	pause time.Duration
}

// record notes the result of a lookup.
func (f *failure) record(err error) {
	limit := maxPause
	if !notSeen(err) {
		limit = maxPauseWhenDown
	}
	if err == nil {
		*f = failure{}
	} else {
		*f = failure{err, time.Now(), min(max(3*f.pause, firstPause), limit)}
	}
}

// due reports whether to make the lookup in this round. listed says that the round's listing has the name.
func (f *failure) due(r round, listed bool) bool {
	missing := errors.Is(f.err, broker.ErrNotFound)
	switch {
	case f.err == nil, r.fresh && f.pause != closingPause:
		return true
	case missing && listed && r.listing.at.After(f.at):
		return true
	}
	return (r.watched || !notSeen(f.err)) && time.Since(f.at) >= f.pause
}
