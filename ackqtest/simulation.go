package ackqtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

const (
	defaultQueue     = "test"
	defaultTimeLimit = 24 * time.Hour

	defaultAttemptLimit = 10_000
	attemptsPerInput    = 10
)

// RunHandler is [Simulation.RunHandler] with the default options.
func RunHandler(t *testing.T, cfg consumer.Config, h envelope.Handler, messages ...envelope.Message) Report {
	t.Helper()
	return Simulation{}.RunHandler(t, cfg, h, messages...)
}

// RunPublishingHandler is [Simulation.RunPublishingHandler] with the default options.
func RunPublishingHandler(t *testing.T, cfg consumer.Config, out publisher.Config, newHandler func(*publisher.Publisher) envelope.Handler, messages ...envelope.Message) Report {
	t.Helper()
	return Simulation{}.RunPublishingHandler(t, cfg, out, newHandler, messages...)
}

// RunService is [Simulation.RunService] with the default options.
func RunService(t *testing.T, setup func(context.Context, *service.Service) error, inputs ...Input) Report {
	t.Helper()
	return Simulation{}.RunService(t, setup, inputs...)
}

// A Simulation holds the options for running a handler or a service on virtual time. The
// zero value is ready to use. Each run has a broker of its own, so tests may be parallel.
//
// The clock starts on 2000-01-01, and moves only while every goroutine of the run waits for a
// timer, or for a channel or context that was made in the run. Waiting for a socket or a mutex takes
// real time, and stops the clock. These are the rules of testing/synctest, inside which a run cannot start.
type Simulation struct {
	// Config is the service's. What concerns the network, the login and signals is ignored, also
	// in Environ. A nil Environ is empty, and a nil Dialer.Logger writes to the test's log.
	Config service.Config

	// Version is the RabbitMQ that the broker follows.
	Version Version

	// StrictRouting makes a publish fail with [publisher.ErrUnroutable] if no queue takes it, as on
	// a real broker. By default it succeeds and is reported, as if another service had declared a queue.
	StrictRouting bool

	// StopAfter begins the drain at that time, as SIGTERM would, whether the work is done
	// or not. Zero means once the work is done.
	StopAfter time.Duration

	// TimeLimit is how long the work may take. Zero means 24 hours after the last input, plus the
	// longest delay of any verdict or scheduled message. A day takes seconds of real time for each queue.
	TimeLimit time.Duration

	// AttemptLimit is how many attempts all messages together may take. It ends a loop
	// that takes little virtual time. Zero means 10,000, plus 10 for each input.
	AttemptLimit int

	// AllowFailure puts in [Report.Err] what would otherwise end the test with t.Fatal.
	AllowFailure bool
}

// RunHandler is [Simulation.RunService] for a service with one handler, whose queue holds
// messages. An empty cfg.Queue means "test". The queue is always declared, and has no bindings.
func (sim Simulation) RunHandler(t *testing.T, cfg consumer.Config, h envelope.Handler, messages ...envelope.Message) Report {
	t.Helper()
	return sim.runQueue(t, cfg, messages, func(context.Context, *service.Service) (envelope.Handler, error) { return h, nil })
}

// RunPublishingHandler is [Simulation.RunHandler] for a handler that needs a publisher. It
// makes one from out, and passes it to newHandler.
func (sim Simulation) RunPublishingHandler(t *testing.T, cfg consumer.Config, out publisher.Config, newHandler func(*publisher.Publisher) envelope.Handler, messages ...envelope.Message) Report {
	t.Helper()
	return sim.runQueue(t, cfg, messages, func(ctx context.Context, s *service.Service) (envelope.Handler, error) {
		if newHandler == nil {
			return nil, errors.New("newHandler is nil; pass the function that makes the handler")
		}
		pub, err := s.Publisher(ctx, out)
		if err != nil {
			return nil, err
		}
		return newHandler(pub), nil
	})
}

func (sim Simulation) runQueue(t *testing.T, cfg consumer.Config, messages []envelope.Message, build func(context.Context, *service.Service) (envelope.Handler, error)) Report {
	t.Helper()
	cfg.Queue, cfg.NoDeclare, cfg.QueueOptions.Bindings = cmp.Or(cfg.Queue, defaultQueue), false, nil
	inputs := make([]Input, len(messages))
	for i, m := range messages {
		inputs[i] = Input{Queue: cfg.Queue, Message: m}
	}
	return sim.RunService(t, func(ctx context.Context, s *service.Service) error {
		h, err := build(ctx, s)
		if err == nil {
			s.Handle(cfg, h)
		}
		return err
	}, inputs...)
}

// RunService makes a service, passes it to setup, and runs it on an in-memory broker and on
// virtual time. It publishes the inputs, waits until the work is done, and then drains.
//
// The work is done when no message waits for a handler, is being handled or is delayed, and no
// handler has run for 5 seconds. It does not wait for jobs: set StopAfter to give them more time.
//
// setup must not call Run. Its context ends after the service has stopped. The goroutines that it
// and the handlers have started must end then too.
//
// The test fails if setup or the service returns an error, if no queue takes an input, or if a
// limit is reached. A handler's error is no failure: it is in the Report.
func (sim Simulation) RunService(t *testing.T, setup func(context.Context, *service.Service) error, inputs ...Input) Report {
	t.Helper()
	var report Report
	err := sim.check(setup, inputs)
	if err == nil {
		sim.AttemptLimit = cmp.Or(sim.AttemptLimit, defaultAttemptLimit+attemptsPerInput*len(inputs))
		report, err = sim.onVirtualTime(t, setup, inputs)
	}
	if err != nil {
		if report.Err = fmt.Errorf("ackqtest: %w", err); !sim.AllowFailure {
			t.Fatal(report.Err)
		}
	}
	return report
}

func (sim *Simulation) check(setup func(context.Context, *service.Service) error, inputs []Input) error {
	switch {
	case setup == nil:
		return errors.New("setup is nil; pass the function that adds the service's handlers")
	case sim.Version != RabbitMQ42 && sim.Version != RabbitMQ43:
		return fmt.Errorf("Simulation.Version is %d; use RabbitMQ42 or RabbitMQ43", sim.Version)
	case sim.StopAfter < 0 || sim.TimeLimit < 0 || sim.AttemptLimit < 0:
		return errors.New("Simulation.StopAfter, TimeLimit and AttemptLimit cannot be negative; 0 means the default")
	case sim.TimeLimit > 0 && sim.StopAfter > sim.TimeLimit:
		return errors.New("Simulation.StopAfter is beyond TimeLimit; remove TimeLimit")
	}
	for i, in := range inputs {
		if err := in.check(sim); err != nil {
			return fmt.Errorf("inputs[%d]: %w", i, err)
		}
	}
	return nil
}
