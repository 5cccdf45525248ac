package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
)

const (
	// HaltGrace is the time for handlers to notice that their contexts have ended.
	HaltGrace = time.Second

	// stopLimit is the time for the sources to stop while the drain has time left. A busy broker can take seconds.
	stopLimit = 5 * time.Second

	// closeGrace is how long Close still waits once its context has ended.
	closeGrace = 200 * time.Millisecond
)

// A shutdown holds the signals of a Runner's shutdown, in the order in which they come.
type shutdown struct {
	once sync.Once

	closing  context.Context // ends when the shutdown begins, with what Next should return
	begin    context.CancelCauseFunc
	deadline context.Context // ends when the drain is out of time
	expire   context.CancelFunc
	grace    context.Context // ends when Close can wait for handlers no longer
	endGrace context.CancelFunc
	closed   atomic.Bool // set before the hooks are told
	done     chan struct{}
	err      error // set before done
}

func (s *shutdown) init() {
	s.closing, s.begin = context.WithCancelCause(context.Background())
	s.deadline, s.expire = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	s.done = make(chan struct{})
}

// Closing returns a context that ends when the shutdown begins. Its cause is what Next returns.
func (r *Runner) Closing() context.Context { return r.shutdown.closing }

// CheckConn begins the shutdown if the connection has been closed.
func (r *Runner) CheckConn() {
	if cause := context.Cause(r.conn.Context()); cause != nil {
		r.Stop(cause)
	}
}

// Stop begins the shutdown, once, and does not wait for it. cause is nil if the user has asked for it.
func (r *Runner) Stop(cause error) {
	r.shutdown.once.Do(func() {
		err := r.Scheduler.cfg.ErrClosed
		if cause != nil {
			err = fmt.Errorf("%w: %w", err, cause)
		}
		r.mu.Lock() // so that no source starts after this
		r.shutdown.begin(err)
		r.mu.Unlock()
		go r.shutDown(r.Scheduler.beginDrain())
	})
}

// Close shuts the Runner down, and waits for that as long as ctx allows, and closeGrace more.
func (r *Runner) Close(ctx context.Context) error {
	s := &r.shutdown
	if r.Stop(nil); chans.Await(s.done, ctx.Done()) {
		return s.err
	}
	s.expire()
	time.AfterFunc(r.Scheduler.cfg.HandlerGrace, s.endGrace)
	if chans.Within(s.done, closeGrace) {
		return s.err
	}
	return errors.Join(r.errorf("close: the last verdicts may not be saved: %w", ctx.Err()), drainError(r.halt()))
}

// shutDown is the whole sequence. drained is closed once no handler runs and none will.
func (r *Runner) shutDown(drained <-chan struct{}) {
	s, cfg := &r.shutdown, &r.Scheduler.cfg
	defer time.AfterFunc(cfg.Drain, s.expire).Stop()
	r.Start() // does nothing now, but waits for a Start that is under way

	var cut health.DrainError
	if !chans.Await(drained, s.deadline.Done()) || !chans.Await(r.Copies.WhenZero(), s.deadline.Done()) {
		cut = r.halt()
		grace, cancel := context.WithTimeout(s.grace, HaltGrace)
		chans.Await(drained, grace.Done())
		cancel()
	}
	err := r.stopSources()
	cut.Dropped = r.halt().Dropped // more may have arrived since the first halt
	if s.err = drainError(cut); err != nil {
		s.err = errors.Join(s.err, err)
	}
	if cfg.Cleanup != nil {
		cfg.Cleanup()
	}
	if pool := r.Scheduler.pool; pool != nil {
		pool.member.Leave()
	}
	if s.closed.Store(true); r.hookStopped != nil {
		r.hookStopped()
	}
	close(s.done)
}

// stopSources calls Flush, and then stops all sources side by side. That may last
// until stopLimit or the end of the drain, and always for StopGrace.
func (r *Runner) stopSources() error {
	cfg := &r.Scheduler.cfg
	ctx, cancel := context.WithTimeout(context.Background(), stopLimit)
	defer cancel()
	defer time.AfterFunc(cfg.StopGrace, func() { context.AfterFunc(r.shutdown.deadline, cancel) }).Stop()

	r.mu.Lock()
	sources := r.sources
	r.mu.Unlock()
	errs := make([]error, 1+len(sources))
	if cfg.Flush != nil {
		errs[0] = cfg.Flush(ctx)
	}
	var stops sync.WaitGroup
	for i, source := range sources {
		stops.Go(func() { errs[1+i] = source.Stop(ctx) })
	}
	stops.Wait()
	return errors.Join(errs...)
}

// halt ends the handlers' contexts, and returns what that has interrupted.
func (r *Runner) halt() health.DrainError {
	copies := r.Copies.Load()
	active, dropped := r.Scheduler.halt(r.Scheduler.cfg.ErrClosed)
	return health.DrainError{Unfinished: active + copies, Dropped: dropped}
}

func drainError(cut health.DrainError) error {
	if cut == (health.DrainError{}) {
		return nil
	}
	return &cut
}
