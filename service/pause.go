package service

import "fmt"

// Pause pauses the queue or stream of that name, as [consumer.Consumer.Pause] does.
// The Service stays ready. It is an error if no handler has been added for that name.
//
// A stream's own name pauses all its readers. With a group, as [Service.Queues] names it, it pauses only that group's.
func (s *Service) Pause(name string) error { return s.setPaused(name, true) }

// Resume undoes Pause, and a pause that the environment has asked for. It does not end an operator's pause.
func (s *Service) Resume(name string) error { return s.setPaused(name, false) }

func (s *Service) setPaused(name string, paused bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := fmt.Errorf("service: no queue or stream is named %q", name)
	for _, p := range s.parts {
		if p.name == name || p.kind == "stream" && p.address == name {
			p.paused, err = paused, nil
			p.applyPause()
		}
	}
	return err
}

func (p *part) applyPause() {
	switch {
	case p.reader == nil:
	case p.paused:
		p.reader.Pause()
	default:
		p.reader.Resume()
	}
}
