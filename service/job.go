package service

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/ackq/ackq/publisher"
)

// A job is a function that runs beside the handlers.
type job struct {
	name string
	run  func(context.Context) error
	done chan struct{}
}

// Go has Run call f on a goroutine of its own, as for an outbox relay. It takes no worker.
// Its context ends when the drain begins, and it must then return within Config.Drain.
//
// If f returns an error or panics, the Service drains, and Run returns that error with
// name. If f returns nil, the rest goes on. The error of its own context is no failure.
// Go panics once Run has been called.
func (s *Service) Go(name string, f func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.panicIfStarted(); f == nil {
		s.errs = append(s.errs, fmt.Errorf("job %q: the function is nil", name))
	}
	s.jobs = append(s.jobs, job{name, f, make(chan struct{})})
}

func (s *Service) runJob(ctx context.Context, j job) {
	defer close(j.done)
	err := errors.New("it ended its goroutine")
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
			s.log.Error("ackq: a job panicked", "job", j.name, "error", err, "stack", string(debug.Stack()))
		}
		if err != nil && !onlyStopped(ctx, err) {
			s.fail(fmt.Errorf("job %q: %w", j.name, err))
		}
	}()
	err = j.run(ctx)
}

// onlyStopped reports that err says no more than that ctx has ended.
func onlyStopped(ctx context.Context, err error) bool {
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
		return false
	}
	var joined interface{ Unwrap() []error }
	if !errors.As(err, &joined) {
		return true
	}
	return !slices.ContainsFunc(joined.Unwrap(), func(part error) bool {
		return part != publisher.ErrUnconfirmed && !onlyStopped(ctx, part) //nolint:errorlint // Publish adds just this to a context's error
	})
}

// awaitJob waits for j to return, until deadline ends.
func (s *Service) awaitJob(deadline context.Context, j job) {
	select {
	case <-j.done:
	case <-deadline.Done():
	}
	select {
	case <-j.done:
	default:
		s.note(fmt.Errorf("job %q was still running when the drain ran out of time; have it return when its context ends, or raise Config.Drain", j.name))
	}
}
