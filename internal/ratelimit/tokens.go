package ratelimit

import (
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// maxWait is how long a change to a rate limit can go unnoticed.
const maxWait = 500 * time.Millisecond

// tokens are what has been reserved from a Limiter for the next turn. Without a
// reservation, others who wait on the Limiter would always come first. The wait is
// kept in tokens, since a reservation's own time does not follow a change of the limit.
type tokens struct {
	held         int
	reservations []*rate.Reservation
	owed         float64 // what the Limiter must still earn before they may be spent

	limit float64 // at the last call
	at    time.Time
}

// take takes n tokens and returns 0, or returns how long to wait before asking again.
func (t *tokens) take(limiter *rate.Limiter, n int, now time.Time) time.Duration {
	// Old tokens would be spent in addition to a bucket that has filled again.
	if t.held > limiter.Burst() || now.Sub(t.at) > 2*maxWait {
		t.refund(now)
	}
	limit := max(float64(limiter.Limit()), 0)
	if t.owed > 0 { // the limit may have changed at any time since, so credit the lower
		t.owed = min(t.owed-min(limit, t.limit)*now.Sub(t.at).Seconds(), -limiter.TokensAt(now))
	}
	t.limit, t.at = limit, now
	if t.held < n {
		r := limiter.ReserveN(now, n-t.held)
		if !r.OK() { // its burst is 0, or has just been lowered
			return maxWait
		}
		if t.held, t.reservations = n, append(t.reservations, r); r.DelayFrom(now) > 0 {
			t.owed = -limiter.TokensAt(now)
		}
	}
	if t.owed > 0 {
		if wait := time.Duration(min(t.owed/limit, maxWait.Seconds()) * float64(time.Second)); wait > 0 {
			return wait
		}
	}
	t.held, t.owed, t.reservations = t.held-n, 0, nil
	return 0
}

// refund gives up what is held. A Limiter takes back only the last of its reservations in full.
func (t *tokens) refund(now time.Time) {
	for _, r := range slices.Backward(t.reservations) {
		r.CancelAt(now)
	}
	*t = tokens{}
}
