package server

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/internal/wire"
)

// A Message is a snapshot of one that waits in a queue.
type Message struct {
	Exchange, RoutingKey string
	Redelivered          bool
	Properties           wire.Properties
	Body                 []byte // shared: read-only
}

// Messages returns the ready messages of a queue or the retained ones of a stream, next first.
// It also reports whether the queue exists.
func (s *Server) Messages(name string) (all []Message, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[name]
	if q == nil {
		return nil, false
	}
	add := func(e *entry) {
		all = append(all, Message{e.exchange, e.keys[0], e.redelivered, q.properties(e), e.body})
	}
	for ready := q.ready.clone(); ready.len > 0; {
		add(ready.pop())
	}
	if q.kind == stream {
		for _, segment := range q.log.segments {
			for _, r := range segment.records {
				add(r.entry())
			}
		}
	}
	return all, true
}

// WaitIdle waits until a queue has no messages: waiting, unacked, or in a queue
// that dead-letters them to it.
func (s *Server) WaitIdle(ctx context.Context, name string) error {
	defer context.AfterFunc(ctx, func() { s.do(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		q := s.queues[name]
		if q == nil {
			return fmt.Errorf("there is no queue %q", name)
		}
		if q.kind == stream {
			return fmt.Errorf("%q is a stream, and a stream never empties", name)
		}
		if q.ready.len+q.unacked > 0 && ctx.Err() == nil { // looking through the other queues takes long
			continue
		}
		delayed := len(q.pendingDeadLetters) + len(q.delayed)
		for other := range s.otherQueues(q) {
			if other.delaysFor(name) {
				delayed += other.unacked + len(other.delayed)
			}
		}
		for range s.onTheWayTo(q) {
			if delayed++; ctx.Err() == nil {
				break
			}
		}
		if q.ready.len+q.unacked+delayed == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("queue %q has %d waiting, %d unacked and %d delayed, and %d consumers: %w",
				name, q.ready.len, q.unacked, delayed, len(q.consumers), ctx.Err())
		}
	}
}
