package server

import "time"

// A Record is a message in a stream.
type Record struct {
	Message
	Offset int64
	Time   time.Time
}

// Records returns what a stream retains from an offset on. It also reports whether the stream exists.
func (s *Server) Records(name string, from int64) (all []Record, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[name]
	if q == nil || q.kind != stream {
		return nil, false
	}
	for at := (cursor{q.log.segmentFor(from), from}); ; {
		r, more := q.log.read(&at)
		if !more {
			return all, true
		}
		all = append(all, Record{r.snapshot(), r.offset, r.time})
	}
}

// Append writes m to a stream with no routing, as the stream protocol does.
// It returns the offset, or reports false if there is no such stream.
func (s *Server) Append(name string, m Message) (offset int64, ok bool) {
	s.do(func() {
		q := s.queues[name]
		if ok = q != nil && q.kind == stream; ok {
			offset = q.log.current().end
			q.write(&message{exchange: m.Exchange, keys: []string{m.RoutingKey}, props: m.Properties, body: m.Body})
		}
	})
	return offset, ok
}

// BoundQueues returns the queues and streams that are bound to an exchange, in the order of their bindings.
func (s *Server) BoundQueues(exchange string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if x := s.exchanges[exchange]; x != nil {
		for _, b := range x.bindings {
			if b.queue != nil {
				names = append(names, b.queue.name)
			}
		}
	}
	return names
}
