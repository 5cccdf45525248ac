package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
)

// A Conn is what a Runner needs to know of the connection that its sources use.
type Conn interface {
	Context() context.Context // ends when the connection is closed, with the cause
	RenewalErr() error        // why its token is not being renewed, or nil
	PublishErr() error        // why the broker takes no publishes, or nil
	SilenceErr() error        // not nil while the broker keeps the connection but does not serve it
}

// A Runner starts and stops the sources of one Scheduler. Consumers and stream
// readers pass their public methods on to it. It is safe for concurrent use.
type Runner struct {
	Scheduler *Scheduler

	conn        Conn
	pause       pauseGate
	running     atomic.Bool // Run has been called
	startOnce   sync.Once
	hookStopped func() // from Hooks.Start; it may be nil
	shutdown    shutdown

	// Copies counts the retry and dead-letter copies that are not confirmed yet. The drain waits for them.
	Copies Counter

	mu      sync.Mutex
	sources []Source // replaced, never changed
	started bool
}

// New returns a Runner with no sources.
func New(conn Conn, cfg Config) *Runner {
	r := &Runner{conn: conn}
	r.pause.init()
	r.shutdown.init()
	r.Scheduler = newScheduler(cfg, &r.pause)
	r.Scheduler.onDelayed = (&stallLogger{r: r}).start
	return r
}

// Add adds sources, and starts them if the Runner has started. It fails once the shutdown has begun.
func (r *Runner) Add(sources ...Source) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.Closing()); err != nil {
		return err
	}
	r.sources = slices.Concat(r.sources, sources)
	for _, s := range sources {
		if r.started {
			s.Start()
		}
	}
	return nil
}

// Remove forgets a source. The caller stops it.
func (r *Runner) Remove(s Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sources = slices.DeleteFunc(slices.Clone(r.sources), func(other Source) bool { return other == s })
}

// Start starts the sources, once. Run and Next call it.
func (r *Runner) Start() { r.startOnce.Do(r.start) }

func (r *Runner) start() {
	if r.Closing().Err() != nil {
		return
	}
	// The hook and OnStart come first, so that they miss nothing that a source finds.
	cfg := &r.Scheduler.cfg
	if cfg.Hooks.Start != nil {
		r.hookStopped = cfg.Hooks.Start(cfg.Source, r.Status)
	}
	if cfg.OnStart != nil {
		cfg.OnStart()
	}
	stopWatching := context.AfterFunc(r.conn.Context(), r.CheckConn)
	context.AfterFunc(r.Closing(), func() { stopWatching() })

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started = r.Closing().Err() == nil; r.started {
		for _, s := range r.sources {
			s.Start()
		}
	}
}

// Running reports whether Run or RunBatch has been called.
func (r *Runner) Running() bool { return r.running.Load() }

// Run calls h for each message until ctx ends or the Runner is closed, and then waits for the shutdown.
func (r *Runner) Run(ctx context.Context, h envelope.Handler) error {
	if h == nil {
		return r.errorf("Run needs a handler")
	}
	return r.run(ctx, single(h))
}

// RunBatch is Run for batches.
func (r *Runner) RunBatch(ctx context.Context, h envelope.BatchHandler) error {
	if h == nil {
		return r.errorf("RunBatch needs a handler")
	}
	return r.run(ctx, batched(r.Scheduler.cfg.BatchSize, h))
}

func (r *Runner) run(ctx context.Context, h handler) error {
	if err := context.Cause(r.Closing()); err != nil {
		return err
	} else if r.running.Swap(true) {
		return r.errorf("Run is already running; set Config.Workers to run handlers side by side")
	}
	if ctx.Err() == nil {
		r.Start()
		r.Scheduler.startWorkers(ctx, h)
	}
	chans.Await(r.Closing().Done(), ctx.Done())
	r.Stop(nil)
	<-r.shutdown.done
	if cause := context.Cause(r.Closing()); !r.closedByUser(cause) {
		return errors.Join(cause, r.shutdown.err)
	}
	return r.shutdown.err
}

func (r *Runner) closedByUser(err error) bool { return err == r.Scheduler.cfg.ErrClosed } //nolint:errorlint // the other causes wrap it

func (r *Runner) errorf(format string, args ...any) error {
	return fmt.Errorf(r.Scheduler.cfg.Package+": "+format, args...)
}
