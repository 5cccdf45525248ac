package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/health"
)

const (
	// maxOpening is how many queues and streams are declared at once.
	maxOpening = 16

	// publishGrace is the least time for the last confirms, if the handlers have used the whole drain.
	publishGrace = time.Second

	telemetryGrace = 2 * time.Second
)

// Run declares every queue and stream, and then starts all handlers and jobs together. If
// one cannot be declared, none starts.
//
// The Service drains when ctx ends, on SIGTERM or SIGINT, or when a part fails. Handlers and
// jobs then have Config.Drain to finish. After them it closes the publishers, the
// connection and the probes. A second signal stops it at once. Broker trouble never ends it.
//
// Run returns nil after a clean drain. Otherwise the error has each part's failure, and
// a [*health.DrainError] for each whose handlers were interrupted. A Service runs once.
func (s *Service) Run(ctx context.Context) error {
	if err := s.begin(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	if !s.cfg.NoSignals {
		defer s.watchSignals()()
	}

	var parts sync.WaitGroup
	var jobs []job
	if s.open(ctx) {
		for _, p := range s.parts {
			parts.Go(func() { s.runPart(ctx, p) })
		}
		jobs = s.jobs
		for _, j := range jobs {
			go s.runJob(ctx, j)
		}
		s.setState(health.Subscribed)
		s.log.Info("ackq: the service has started", "handlers", len(s.parts), "jobs", len(jobs), "workers", s.cfg.Workers)
		<-ctx.Done()
		s.log.Info("ackq: draining", "drain", s.cfg.Drain)
	}

	s.stop()
	s.setState(health.Draining)
	deadline, cancelDeadline := context.WithTimeout(s.forced, s.cfg.Drain)
	defer cancelDeadline()
	parts.Wait()
	for _, j := range jobs {
		s.awaitJob(deadline, j)
	}
	if err := s.finish(deadline); s.err() != nil || err != nil {
		return fmt.Errorf("service: %w", errors.Join(s.err(), err))
	}
	return nil
}

// begin claims the Service for Run or Close. The parts and jobs do not change after it.
func (s *Service) begin() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.state {
	case health.Idle:
		s.state = health.Subscribing
		return nil
	case health.Closed:
		return ErrClosed
	}
	return errors.New("service: Run is already running")
}

func (s *Service) setState(state health.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
}

// note keeps err for Run to return. It may be nil.
func (s *Service) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.errs = append(s.errs, err)
}

func (s *Service) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.errs...)
}

// open checks the settings, and declares all parts. It reports whether they should run. If not, it has closed them.
func (s *Service) open(ctx context.Context) bool {
	if s.note(s.checkParts()); s.err() != nil {
		return false
	}
	group, opening := errgroup.WithContext(ctx)
	group.SetLimit(maxOpening)
	for _, p := range s.parts {
		group.Go(func() error { return p.wrap(s.openPart(opening, p)) })
	}
	err := group.Wait()
	if err == nil && ctx.Err() == nil {
		return true
	} else if ctx.Err() == nil || !errors.Is(err, ctx.Err()) { // a stop during the start is no failure
		s.note(err)
	}
	var closes sync.WaitGroup
	for _, p := range s.parts {
		if p.reader != nil {
			closes.Go(func() { s.note(p.wrap(p.reader.Close(s.forced))) })
		}
	}
	closes.Wait()
	return false
}

func (s *Service) checkParts() error {
	if len(s.parts)+len(s.jobs) == 0 {
		return errors.New("there is nothing to run; call Handle or Go first")
	}
	s.mu.Lock()
	names := slices.Clone(s.sendsTo)
	s.mu.Unlock()
	for _, p := range s.parts {
		names = append(names, p.name)
	}
	return s.env.CheckNames(names...)
}

func (s *Service) openPart(ctx context.Context, p *part) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r, err := s.openOnceAvailable(ctx, p)
	if err != nil {
		return err
	}
	s.mu.Lock()
	p.reader = r
	p.applyPause()
	paused := p.paused
	s.mu.Unlock()
	if paused {
		s.log.Warn("ackq: starting paused", p.kind, p.name)
	}
	return nil
}

// runPart returns once p has drained, or soon after the Service is forced to stop.
func (s *Service) runPart(ctx context.Context, p *part) {
	result := make(chan error, 1)
	go func() { result <- p.run(ctx) }()
	select {
	case err := <-result:
		if err != nil {
			s.fail(p.wrap(err))
		}
	case <-s.forced.Done():
		s.note(p.wrap(p.reader.Close(s.forced)))
	}
}

// fail begins the drain, and has Run return err.
func (s *Service) fail(err error) {
	s.note(err)
	s.drainFor(err)
}

// drainFor begins the drain, and logs err if that is its cause.
func (s *Service) drainFor(err error) {
	s.mu.Lock()
	running := s.state < health.Draining
	s.mu.Unlock()
	if running && s.stopping.Err() == nil {
		s.log.Error("ackq: a part of the service has failed, so the others drain", "error", err)
	}
	s.stop()
}

// finish closes what the parts have used. Publishers have until deadline ends, or for publishGrace.
func (s *Service) finish(deadline context.Context) (err error) {
	defer close(s.done)
	defer s.force()
	s.mu.Lock()
	s.state = health.Closed
	publishers := s.publishers
	s.mu.Unlock()

	confirms, cancel := context.WithCancel(s.forced)
	defer cancel()
	defer time.AfterFunc(publishGrace, func() { context.AfterFunc(deadline, cancel) }).Stop()
	for _, p := range publishers {
		err = errors.Join(err, p.Close(confirms))
	}
	s.conn.Close()
	if s.cfg.Telemetry != nil {
		ctx, cancel := context.WithTimeout(s.forced, telemetryGrace)
		defer cancel()
		if err := s.cfg.Telemetry.Shutdown(ctx); err != nil { // no message depends on it
			s.log.Warn("ackq: the last telemetry was not sent", "error", err)
		}
	}
	if s.server != nil {
		s.server.close()
	}
	return err
}
