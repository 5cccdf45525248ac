package server

// A Count is how many messages a queue has. It is zero for a stream.
type Count struct {
	Ready              int
	Unacked            int
	PendingDeadLetters int // dead letters that wait for their target
	Delayed            int // by the delayed retry of 4.3
}

// Counts returns the Count of every queue, by name.
func (s *Server) Counts() map[string]Count {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := make(map[string]Count, len(s.queues))
	for name, q := range s.queues {
		if q.kind == stream {
			counts[name] = Count{}
		} else {
			counts[name] = Count{q.ready.len, q.unacked, len(q.pendingDeadLetters), len(q.delayed)}
		}
	}
	return counts
}
