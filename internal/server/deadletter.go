package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// Why a message is dead-lettered.
const (
	rejected      = "rejected"
	expired       = "expired"
	maxLength     = "maxlen"
	deliveryLimit = "delivery_limit"
)

// maxDeaths limits how many dead letters one publish or rejection can cause. Cycles are
// detected per path, so queues that dead-letter to each other multiply a message factorially.
// Here that would happen while the server's only lock is held.
const maxDeaths = 10_000

// deadLetterWindow is how many dead letters of one queue can wait for their targets before they hold up the rest.
const deadLetterWindow = 32

// A death is an entry of x-death. Like RabbitMQ 4, this broker keeps its own
// record and does not read one that a client publishes.
type death struct {
	queue, reason, exchange, expiration string
	keys                                []string
	time                                time.Time
	count                               int64
}

func (q *queue) deadLetter(m *message, reason string) {
	if !q.settings.Get(argDeadExchange).Present() || q.removed {
		return
	}
	deathsLeft := m.deathsLeft
	if deathsLeft == nil || reason == rejected {
		deathsLeft = new(int)
		*deathsLeft = maxDeaths
	}
	if *deathsLeft--; *deathsLeft < 0 {
		return
	}
	letter := m.withDeath(q.name, reason)
	letter.deathsLeft = deathsLeft
	letter.arrivesRedelivered = q.server.version.marksRedelivered(q, reason)
	q.setDeadLetterTarget(letter)
	if o := q.server.observer; o != nil {
		o.DeadLettered(q.name, letter.snapshot())
	}
	if len(q.pendingDeadLetters) >= deadLetterWindow || !q.forward(letter) {
		if q.pendingDeadLetters = append(q.pendingDeadLetters, letter); len(q.pendingDeadLetters) == 1 {
			q.retryLater()
		}
	}
}

func (q *queue) setDeadLetterTarget(letter *message) {
	letter.exchange, _ = q.settings.Get(argDeadExchange).Text()
	if key, ok := q.settings.Get(argDeadKey).Text(); ok {
		letter.keys = []string{key}
	}
}

func (q *queue) atLeastOnce() bool {
	strategy, _ := q.settings.Get(argDeadStrategy).Text()
	return strategy == "at-least-once" && q.rejects() && q.settings.Get(argDeadExchange).Present()
}

// updatePendingTargets is called after a policy change. If the change ends at-least-once
// dead-lettering, the pending dead letters are deleted.
func (q *queue) updatePendingTargets() {
	if !q.atLeastOnce() {
		q.pendingDeadLetters = nil
	}
	for _, letter := range q.pendingDeadLetters {
		q.setDeadLetterTarget(letter)
	}
}

// forward routes a dead letter, and reports false if it must be tried again.
func (q *queue) forward(letter *message) bool {
	var targets []*queue
	if x := q.server.exchanges[letter.exchange]; x != nil {
		targets = q.server.route(x, letter.keys, letter.props.Headers)
	}
	targets = slices.DeleteFunc(targets, letter.cycles)
	if q.atLeastOnce() && (len(targets) == 0 || slices.ContainsFunc(targets, func(t *queue) bool { return t.full(letter) })) {
		return false
	}
	for _, t := range targets {
		if t.kind == quorum { // it accepts a message that needs no confirm, even over its limit
			t.enqueue(letter)
		} else {
			t.offer(letter)
		}
	}
	return true
}

// SetDeadLetterRetry replaces the 3 minutes that a dead letter waits for a missing or full target.
func (s *Server) SetDeadLetterRetry(d time.Duration) { s.do(func() { s.deadLetterRetry = d }) }

func (q *queue) retryLater() {
	stopTimer(q.deadLetterTimer)
	q.deadLetterTimer = q.server.after(cmp.Or(q.server.deadLetterRetry, deadLetterRetry), func() {
		letters := q.pendingDeadLetters
		q.pendingDeadLetters = nil
		stuck := 0
		letters = slices.DeleteFunc(letters, func(letter *message) bool {
			if stuck < deadLetterWindow && q.forward(letter) {
				return true
			}
			stuck++
			return false
		})
		if q.pendingDeadLetters = append(letters, q.pendingDeadLetters...); len(q.pendingDeadLetters) > 0 {
			q.retryLater()
		}
	})
}

// cycles reports whether q has dead-lettered m before, with no rejection by a client since.
func (m *message) cycles(q *queue) bool {
	for _, d := range m.deaths {
		if d.reason == rejected {
			return false
		} else if d.queue == q.name {
			return true
		}
	}
	return false
}

// delaysFor reports whether q holds messages on their way back to the queue of
// that name, as a delay queue does.
func (q *queue) delaysFor(name string) bool {
	exchange, ok := q.settings.Get(argDeadExchange).Text()
	key, _ := q.settings.Get(argDeadKey).Text()
	return ok && exchange == "" && key == name
}

// withDeath returns a copy of m with one more x-death record.
func (m *message) withDeath(queue, reason string) *message {
	latest := death{queue: queue, reason: reason, exchange: m.exchange, expiration: m.props.Expiration, time: time.Now()}
	latest.keys = slices.Concat(m.keys[:1], ccKeys(m.props.Headers, "CC"))
	letter := *m
	letter.deaths = slices.Clone(m.deaths)
	if i := slices.IndexFunc(m.deaths, func(d death) bool { return d.queue == queue && d.reason == reason }); i >= 0 {
		latest = m.deaths[i]
		letter.deaths = slices.Delete(letter.deaths, i, i+1)
	}
	latest.count++
	letter.deaths = slices.Insert(letter.deaths, 0, latest)

	var entries []wire.Value
	for _, d := range letter.deaths {
		entries = append(entries, d.value())
	}
	h := m.props.Headers.With("x-death", wire.Array(entries...))
	for _, prefix := range []string{"x-first-death-", "x-last-death-"} {
		if prefix == "x-last-death-" || len(m.deaths) == 0 {
			h = h.With(prefix+"queue", wire.String(queue)).With(prefix+"reason", wire.String(reason)).With(prefix+"exchange", wire.String(m.exchange))
		}
	}
	letter.props.Headers, letter.props.Expiration = h, ""
	return &letter
}

func (d *death) value() wire.Value {
	var keys []wire.Value
	for _, key := range d.keys {
		keys = append(keys, wire.String(key))
	}
	t := wire.Table{}.With("count", wire.Int(d.count)).With("reason", wire.String(d.reason)).With("queue", wire.String(d.queue)).
		With("time", wire.Time(d.time)).With("exchange", wire.String(d.exchange)).With("routing-keys", wire.Array(keys...))
	if d.expiration != "" {
		t = t.With("original-expiration", wire.String(d.expiration))
	}
	return t.Value()
}
