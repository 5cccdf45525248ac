package ackqtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

const (
	// quietPeriod is how long no handler must run before the work counts as done. It
	// is long enough for a stream reader that waits for its store to report that.
	quietPeriod = 2*engine.StalledAfter + time.Second

	// maxPause is the longest time between two checks for that.
	maxPause = 10 * time.Minute

	// exitGrace is the time for goroutines other than handlers to end after the service.
	exitGrace = time.Minute
)

// A run is one Simulation in progress.
type run struct {
	Simulation
	broker   *Broker
	recorder *recorder
	service  *service.Service

	steps    atomic.Int64    // rises while the run moves on
	stopping context.Context // ends when the drain should begin
	stop     context.CancelFunc
	done     chan struct{} // closed when setup has failed, or the service has stopped
	running  atomic.Bool   // setup has returned
	loaded   chan struct{} // closed when the handlers may start

	mu      sync.Mutex
	readers []*reader
	report  Report
	err     error
}

// A reader is a consumer or a stream reader that has started and not stopped.
type reader struct {
	name   string
	status func() health.Status
}

// do is the main goroutine of the bubble. It sets r.report and r.err.
func (r *run) do(log io.Writer, setup func(context.Context, *service.Service) error, inputs []Input) {
	r.recorder = newRecorder(r.StrictRouting)
	r.broker = NewInMemoryBroker()
	defer r.broker.Close()
	r.broker.SetVersion(r.Version)
	r.broker.server.Observe(r.recorder)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r.stopping, r.stop = context.WithCancel(ctx)
	r.done, r.loaded = make(chan struct{}), make(chan struct{})

	var err error
	if r.service, err = service.New(ctx, r.serviceConfig(log)); err != nil {
		r.fail(err)
		return
	}
	handle.Levels(r.service.Conn()).AssumeTargets = !r.StrictRouting
	go r.serve(ctx, setup)
	r.fail(r.work(inputs))
	if r.stop(); r.running.Load() {
		<-r.done
	}
	r.fail(r.service.Close())
	left := r.left()
	cancel()
	r.broker.Close()
	r.awaitGoroutines()

	report, _ := r.recorder.snapshot()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report, r.report.Left = report, left
}

// fail adds err, which may be nil, to the failures of the run.
func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, err)
}

// serve does what the user's main function does.
func (r *run) serve(ctx context.Context, setup func(context.Context, *service.Service) error) {
	defer close(r.done)
	err := errors.New("setup ended its goroutine, as t.Fatal does; return an error instead")
	defer func() { r.fail(err) }()
	if err = setup(ctx, r.service); err != nil {
		err = fmt.Errorf("setup: %w", err)
		return
	}
	r.running.Store(true)
	r.recorder.wake()
	err = r.service.Run(r.stopping)
}

// readerStarts holds the service's readers back until the first inputs wait for them, so
// that priorities and batches come out the same in each run.
func (r *run) readerStarts(name string, status func() health.Status) (stopped func()) {
	rd := &reader{name, status}
	r.recorder.addHandled(name, r.broker.queuesOf(name))
	r.mu.Lock()
	r.readers = append(r.readers, rd)
	r.mu.Unlock()
	if r.recorder.wake(); r.running.Load() {
		chans.Await(r.loaded, r.stopping.Done())
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.readers = slices.DeleteFunc(r.readers, func(other *reader) bool { return other == rd })
	}
}

// handlerStarts applies AttemptLimit. work cannot, since a loop that never waits would keep it from waking.
func (r *run) handlerStarts(batch []*envelope.Envelope) (end func(error)) {
	r.steps.Add(1)
	total, end := r.recorder.startAttempts(batch)
	if total > r.AttemptLimit && total-len(batch) <= r.AttemptLimit {
		r.fail(fmt.Errorf("the work is not done after %d attempts; end the loop, set Simulation.StopAfter, or raise AttemptLimit%s", r.AttemptLimit, r.lastAttempt()))
		r.stop()
	}
	return end
}

// work sends the inputs, and returns when it is time for the drain.
func (r *run) work(inputs []Input) error {
	if err := r.awaitStart(); err != nil {
		return err
	}
	inputs = slices.SortedStableFunc(slices.Values(inputs), func(a, b Input) int { return cmp.Compare(a.After, b.After) })
	release := sync.OnceFunc(func() { close(r.loaded) })
	for lastInput := r.recorder.now(); !r.stopped(); {
		now, due := r.recorder.now(), 0
		for due < len(inputs) && inputs[due].After <= now {
			due++
		}
		if due > 0 {
			if err := send(r.stopping, r.broker, inputs[:due]); err != nil {
				return r.explainInput(err)
			}
			inputs, lastInput = inputs[due:], now
		}
		release()
		synctest.Wait()

		running, lastWork, longestDelay := r.recorder.progress()
		quiet, mayEnd := now-max(lastWork, lastInput), r.StopAfter == 0 && len(inputs) == 0
		end := cmp.Or(r.StopAfter, r.TimeLimit, lastInput+defaultTimeLimit+longestDelay)
		if len(inputs) > 0 {
			end = inputs[0].After
		}
		if mayEnd && (running == 0 && quiet >= quietPeriod || now >= end) {
			if unfinished := r.unfinished(); unfinished == "" {
				return nil
			} else if now >= end {
				return fmt.Errorf("the work is not done after %v of virtual time; set Simulation.StopAfter, or raise TimeLimit%s%s", end, unfinished, r.lastAttempt())
			}
		}
		if now >= end {
			return nil
		}
		pause := min(quiet, maxPause)
		if quiet < quietPeriod {
			pause = quietPeriod - quiet
		}
		r.sleep(min(now+pause, end) - r.recorder.now())
	}
	return nil
}

// awaitStart returns once the service is ready for inputs, or has stopped.
func (r *run) awaitStart() error {
	limit := cmp.Or(r.TimeLimit, defaultTimeLimit)
	for !r.declared() && !r.stopped() {
		now := r.recorder.now()
		if now >= limit {
			return fmt.Errorf("the service has not started after %v of virtual time; setup must return, and leave Run to ackqtest", limit)
		}
		r.sleep(min(maxPause, limit-now))
	}
	return nil
}

// declared reports whether the service has declared all its queues and streams.
func (r *run) declared() bool {
	if synctest.Wait(); !r.running.Load() {
		return false
	}
	_, handled := r.recorder.snapshot()
	return !slices.ContainsFunc(r.service.Statuses(), func(s health.Status) bool { return !slices.Contains(handled, s.Name) })
}

func (r *run) stopped() bool {
	select {
	case <-r.done:
		return true
	default:
		return r.stopping.Err() != nil
	}
}

// sleep returns early if something has changed, or the run stops.
func (r *run) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.recorder.changed:
	case <-r.done:
	case <-r.stopping.Done():
	}
	r.steps.Add(1)
}

// explainInput adds the names that an input could have meant.
func (r *run) explainInput(err error) error {
	if r.stopping.Err() != nil { // AttemptLimit has ended the run
		return nil
	} else if errors.Is(err, publisher.ErrUnroutable) || errors.Is(err, broker.ErrNotFound) {
		_, handled := r.recorder.snapshot()
		return fmt.Errorf("%w\ncheck the name and the bindings; the service handles %q", err, handled)
	}
	return err
}

// awaitGoroutines lets those end that sleep in spite of their contexts. The clock stops when do returns.
func (r *run) awaitGoroutines() {
	for limit := time.After(cmp.Or(r.TimeLimit, defaultTimeLimit)); limit != nil; {
		if running, _, _ := r.recorder.progress(); running == 0 {
			break
		}
		select {
		case <-r.recorder.changed:
		case <-limit:
			limit = nil
		}
	}
	time.Sleep(exitGrace)
}
