package server

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// A Load counts the messages that a queue's consumers have yet to settle.
type Load struct {
	Ready, Unacked int
	Delayed        int // held back, or in another queue that will dead-letter them to it
}

// Load returns that of a queue, and the messages in it that no consumer holds: the
// ready ones, and then the delayed ones. A stream and a missing queue have none.
func (s *Server) Load(name string) (load Load, waiting []Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[name]
	if q == nil || q.kind == stream {
		return load, nil
	}
	for ready := q.ready.clone(); ready.len > 0; {
		waiting = append(waiting, ready.pop().snapshot())
	}
	for _, e := range q.delayed {
		waiting = append(waiting, e.snapshot())
	}
	for m := range s.onTheWayTo(q) {
		waiting = append(waiting, m.snapshot())
	}
	return Load{Ready: q.ready.len, Unacked: q.unacked, Delayed: len(waiting) - q.ready.len}, waiting
}

// onTheWayTo yields the messages in other queues that will be dead-lettered to q.
func (s *Server) onTheWayTo(q *queue) iter.Seq[*message] {
	return func(yield func(*message) bool) {
		for other := range s.otherQueues(q) {
			direct := other.delaysFor(q.name)
			for ready := other.ready.clone(); ready.len > 0; {
				if e := ready.pop(); (direct || !e.expires.IsZero() && other.expiresInto(q, e.message)) && !yield(e.message) {
					return
				}
			}
			for _, letter := range other.pendingDeadLetters {
				if (direct || other.expiresInto(q, letter)) && !yield(letter) {
					return
				}
			}
		}
	}
}

// otherQueues leaves out streams too.
func (s *Server) otherQueues(q *queue) iter.Seq[*queue] {
	return slices.Values(slices.DeleteFunc(s.sortedQueues(), func(other *queue) bool { return other == q || other.kind == stream }))
}

func (s *Server) sortedQueues() []*queue {
	return slices.SortedFunc(maps.Values(s.queues), func(a, b *queue) int { return strings.Compare(a.name, b.name) })
}

// expiresInto reports whether m reaches target if it expires in q, and then in other queues with a TTL.
func (q *queue) expiresInto(target *queue, m *message) bool {
	letter := *m
	visit := []*queue{q}
	for i := 0; i < len(visit); i++ {
		visit[i].setDeadLetterTarget(&letter)
		x := q.server.exchanges[letter.exchange]
		if x == nil || !visit[i].settings.Get(argDeadExchange).Present() {
			continue
		}
		for _, next := range q.server.route(x, letter.keys, letter.props.Headers) {
			if next == target {
				return true
			} else if next.ttl != none && !slices.Contains(visit, next) {
				visit = append(visit, next)
			}
		}
	}
	return false
}
