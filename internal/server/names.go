package server

import (
	"maps"
	"slices"
)

// Names returns the names of what exists, each list in order. It leaves out exclusive queues.
func (s *Server) Names() (queues, streams, exchanges []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		if q := s.queues[name]; q.kind == stream {
			streams = append(streams, name)
		} else if q.owner == nil {
			queues = append(queues, name)
		}
	}
	return queues, streams, slices.Sorted(maps.Keys(s.exchanges))
}
