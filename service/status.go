package service

import (
	"errors"
	"slices"

	"github.com/ackq/ackq/health"
)

var errDialing = errors.New("not connected to the broker yet; the log has the cause")

// Statuses returns the status of each queue and stream, in the order in which they were added.
func (s *Service) Statuses() []health.Status {
	s.mu.Lock()
	statuses, readers := make([]health.Status, len(s.parts)), make([]reader, len(s.parts))
	for i, p := range s.parts {
		statuses[i].Name, readers[i] = p.name, p.reader
		if p.unavailable != nil {
			statuses[i].State, statuses[i].Err = health.Subscribing, p.unavailable
		}
	}
	s.mu.Unlock()
	for i, r := range readers {
		if r != nil {
			statuses[i] = r.Status()
		}
	}
	return statuses
}

// Queues returns the names of its queues and streams as the ackq command and the console take them, each
// once, in the order in which they were added. A stream is named with its group, as "orders@billing" or
// "orders@ungrouped". Exclusive and auto-delete queues are left out.
func (s *Service) Queues() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, p := range s.parts {
		if p.address != "" && !slices.Contains(names, p.address) {
			names = append(names, p.address)
		}
	}
	return names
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
