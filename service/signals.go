package service

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// watchSignals drains at the first signal, and stops at once at the second. Call stop when Run ends.
func (s *Service) watchSignals() (stop func()) {
	signals, ended := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	next := func() os.Signal {
		select {
		case sig := <-signals:
			return sig
		case <-s.done:
			return nil
		}
	}
	go func() {
		defer close(ended)
		defer signal.Stop(signals)
		if first := next(); first != nil {
			s.log.Info("ackq: got a signal; a second one stops the service at once", "signal", first.String())
			s.stop()
		}
		if next() != nil {
			s.note(errors.New("stopped at once by a second signal"))
			s.force()
		}
	}()
	return func() { <-ended }
}
