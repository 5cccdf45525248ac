package service

import (
	"errors"

	"github.com/ackq/ackq/health"
)

var errDialing = errors.New("not connected to the broker yet; the log has the cause")

// Statuses returns the status of each queue and stream, in the order in which they were added.
func (s *Service) Statuses() []health.Status {
	s.mu.Lock()
	statuses, readers := make([]health.Status, len(s.parts)), make([]reader, len(s.parts))
	for i, p := range s.parts {
		statuses[i].Name, readers[i] = p.name, p.reader
	}
	s.mu.Unlock()
	for i, r := range readers {
		if r != nil {
			statuses[i] = r.Status()
		}
	}
	return statuses
}

// probed returns what the probes show: a status for the Service as a whole, and then its parts.
func (s *Service) probed() []health.Status {
	parts := s.Statuses()
	s.mu.Lock()
	whole, conn := health.Status{Name: "(service)", State: s.state}, s.conn
	s.mu.Unlock()
	switch {
	case s.stopping.Err() != nil && !s.isDone():
		whole.State = health.Draining
	case whole.State >= health.Draining:
	case conn == nil:
		whole.State, whole.Err = health.Reconnecting, errDialing
	default: // a paused queue does not show an outage
		if err := conn.Status().Err; err != nil {
			whole.State, whole.Err = health.Reconnecting, err
		}
	}
	for i := range parts {
		if parts[i].State == health.Closed && whole.State != health.Closed { // a restart now would interrupt the others
			parts[i].State = health.Draining
		}
	}
	return append([]health.Status{whole}, parts...)
}

func (s *Service) isDone() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}
