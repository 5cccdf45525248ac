package rpc

import (
	"maps"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/topology"
)

// deadlineHeader holds the caller's deadline, in milliseconds since 1970. It does not start with
// "ackq-": a retry copy must keep it as one of the sender's headers, whichever version makes the copy.
const deadlineHeader = "x-ackq-deadline"

// maxEstimates bounds each of the two maps in estimates.
const maxEstimates = 4096

// setDeadline writes a deadline in m twice. The TTL lets the broker remove the request from its
// queue. The header covers the waits that a TTL does not: in a window, and for a retry.
func setDeadline(m *envelope.Message, deadline time.Time) {
	headers := make(map[string]any, len(m.Headers)+1)
	maps.Copy(headers, m.Headers)
	headers[deadlineHeader] = deadline.Add(time.Millisecond - 1).UnixMilli() // rounded up
	m.Headers, m.TTL = headers, min(max(time.Until(deadline), time.Millisecond), topology.MaxDelay)
}

// A deadline is when a caller stops waiting, by this machine's clock. The zero value is never.
type deadline struct {
	at        time.Time
	estimated bool // at is counted from the request's arrival, so another delivery would give another
}

// deadlineOf returns the deadline of a request that arrived age ago. It ignores the
// Timestamp, which is often the time of an event and not that of the call.
func deadlineOf(m *envelope.Message, age, skew time.Duration) (d deadline) {
	if m.ReplyTo == "" { // nobody waits; a TTL only limits the wait in the queue, and the header was copied from a request
		return d
	}
	if ms, err := m.HeaderInt(deadlineHeader); err == nil {
		d.at = time.UnixMilli(ms).Add(skew)
	}
	// However wrong the sender's clock is, the caller waits for no longer than the TTL.
	if latest := time.Now().Add(m.TTL - age); m.TTL > 0 && (d.at.IsZero() || d.at.After(latest)) {
		return deadline{at: latest, estimated: true}
	}
	return d
}

func (d deadline) passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

// estimates keeps the estimated deadlines of the latest requests that wait for a retry.
// Without it, each attempt would get the whole TTL again.
type estimates struct {
	mu           sync.Mutex
	newer, older map[attemptKey]time.Time
}

// An attemptKey names one attempt at one request.
type attemptKey struct {
	queue, replyTo, correlationID, id string
	attempt                           int
}

func keyOf(e *envelope.Envelope, attempt int) attemptKey {
	return attemptKey{e.Queue, e.ReplyTo, e.CorrelationID, e.ID, attempt}
}

// keep records the deadline for the attempt after e.
func (s *estimates) keep(e *envelope.Envelope, at time.Time) {
	if e.CorrelationID == "" && e.ID == "" { // it could be mistaken for the caller's next request
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newer == nil || len(s.newer) >= maxEstimates {
		s.newer, s.older = map[attemptKey]time.Time{}, s.newer
	}
	s.newer[keyOf(e, e.Attempt+1)] = at
}

// take returns and forgets the deadline that was kept for e.
func (s *estimates) take(e *envelope.Envelope) (at time.Time, ok bool) {
	key := keyOf(e, e.Attempt)
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, ok = s.newer[key]; !ok {
		at, ok = s.older[key]
	}
	delete(s.newer, key)
	delete(s.older, key)
	return at, ok
}
