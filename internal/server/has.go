package server

// HasQueue reports whether a queue or a stream exists.
func (s *Server) HasQueue(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[name] != nil
}

// HasExchange reports whether an exchange exists.
func (s *Server) HasExchange(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.exchanges[name] != nil
}
