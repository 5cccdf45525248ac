package dispatch

import "time"

// maxLimiterWait is how long a change to a rate limit can go unnoticed.
const maxLimiterWait = 500 * time.Millisecond

// tokens are a Dispatcher's place in line at its Limiter. Those who share one get
// turns only if each reserves, however far ahead. The wait is kept in tokens,
// since a reservation's own time does not follow a change of the limit.
type tokens struct {
	reserved int
	owed     float64 // what the Limiter must still earn before they may be spent
	at       time.Duration
}

// spend takes up to n tokens, or says when to ask again.
func (d *Dispatcher) spend(n int, now time.Duration) (granted int, at time.Duration) {
	limiter, t := d.cfg.Limiter, &d.tokens
	if t.reserved == 0 {
		when := d.born.Add(now)
		r := limiter.ReserveN(when, n)
		if !r.OK() { // its burst has just been lowered
			return 0, now + maxLimiterWait
		}
		if *t = (tokens{reserved: n, at: now}); r.DelayFrom(when) > 0 {
			t.owed = -limiter.TokensAt(when)
		}
	}
	limit := max(float64(limiter.Limit()), 0)
	if t.owed, t.at = t.owed-limit*(now-t.at).Seconds(), now; t.owed > 0 {
		if wait := time.Duration(min(t.owed/limit, maxLimiterWait.Seconds()) * float64(time.Second)); wait > 0 {
			return 0, now + wait
		}
	}
	n = min(n, t.reserved)
	t.reserved, t.owed = t.reserved-n, 0
	return n, now
}
