package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// ErrNoVerdict is the cause of the retry for a handler that forgot its verdict.
var ErrNoVerdict = errors.New("the handler returned nil without a verdict; end it with return e.Ack()")

// A job is a handler of either kind.
type job struct {
	size int
	do   func(context.Context, []*Task) error
}

func single(h envelope.Handler) job {
	return job{1, func(ctx context.Context, tasks []*Task) error { return h(ctx, &tasks[0].envelope) }}
}

// Start runs h on that many workers until the Dispatcher has drained. Handlers'
// contexts have the values of ctx, but do not end with it. In Manual mode its
// end begins the drain.
func (d *Dispatcher) Start(ctx context.Context, workers int, h envelope.Handler) {
	d.start(ctx, workers, single(h))
}

// StartBatch is Start for batches.
func (d *Dispatcher) StartBatch(ctx context.Context, workers int, h envelope.BatchHandler) {
	d.start(ctx, workers, job{d.cfg.BatchSize, func(ctx context.Context, tasks []*Task) error { return h(ctx, envelopes(tasks)) }})
}

func (d *Dispatcher) start(ctx context.Context, workers int, j job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.meter.workers = workers * j.size; !d.worksOff() {
		d.run = ctx
	}
	values := context.WithoutCancel(ctx)
	for range workers {
		w := &worker{d: d, job: j, values: values}
		d.workers = append(d.workers, w)
		go w.run()
	}
}

// Once runs h on the next Task, on the caller's goroutine.
func (d *Dispatcher) Once(h envelope.Handler) {
	if w := (&worker{d: d, job: single(h), values: context.Background()}); w.next() {
		w.conclude(w.call())
	}
}

type worker struct {
	d      *Dispatcher
	job    job
	values context.Context

	tasks []*Task       // changed only with Dispatcher.mu held, like since
	since time.Duration // when it took them
	epoch *Epoch
	ctx   context.Context // for the handlers of epoch
	done  func(error)     // from the hook, for the present run
}

func (w *worker) run() {
	defer func() {
		if len(w.tasks) > 0 { // the handler called runtime.Goexit
			w.conclude(errors.New("the handler ended its goroutine"))
			w.exit()
			go w.run()
		}
	}()
	for w.next() {
		if w.enter(); len(w.tasks) > 0 {
			w.conclude(w.call())
			w.exit()
		}
	}
}

// next finishes the present Tasks, if any, and waits for others.
func (w *worker) next() bool {
	d := w.d
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(w.tasks) > 0 {
		for _, t := range w.tasks {
			d.returned(t)
			t.unpin()
			t.epoch.outstanding.add(-1)
		}
		d.finish(len(w.tasks))
		clear(w.tasks)
	}
	for w.tasks = d.take(w.tasks[:0], w.job.size); len(w.tasks) == 0; w.tasks = d.take(w.tasks, w.job.size) {
		if d.over() {
			return false
		}
		d.starve(w.job.size)
	}
	w.since = d.now()
	if epoch := w.tasks[0].epoch; w.epoch != epoch {
		w.epoch, w.ctx = epoch, &handlerContext{epoch.ctx, w.values}
		if d.cfg.Auto { // its message will not come again, so only a halt stops it
			w.ctx = &handlerContext{d.ctx, w.values}
		}
	}
	return true
}

func (w *worker) call() (err error) {
	ctx, id, log := w.ctx, w.tasks[0].envelope.ID, w.d.cfg.Log
	if !w.d.cfg.Auto && slices.ContainsFunc(w.tasks[1:], func(t *Task) bool { return t.epoch != w.epoch }) {
		shared, release := untilAllEnd(w.tasks)
		defer release()
		ctx = &handlerContext{shared, w.values}
	}
	if handle := w.d.cfg.Hooks.Handle; handle != nil {
		var observed context.Context
		if observed, w.done = handle(ctx, w.d.cfg.Source, envelopes(w.tasks)); observed != nil {
			ctx = observed
		}
	}
	if timeout := w.d.cfg.Timeout; timeout > 0 {
		timed, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		ctx = timed
		// Said at once, since a handler that ignores its context may never return.
		warn := func() {
			if errors.Is(timed.Err(), context.DeadlineExceeded) {
				log.Warn("a handler has run out of time", "id", id, "timeout", timeout)
			}
		}
		stop := context.AfterFunc(ctx, warn)
		defer func() {
			if stop() { // a handler that heeds it can get here first
				warn()
			}
		}()
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
			log.Error("a handler panicked", "id", id, "error", err, "stack", string(debug.Stack()))
		}
	}()
	return w.job.do(ctx, w.tasks)
}

// conclude gives the verdicts for a handler that returned err without them.
func (w *worker) conclude(err error) {
	if done := w.done; done != nil {
		w.done = nil
		defer done(err)
	}
	id, log := w.tasks[0].envelope.ID, w.d.cfg.Log
	if w.d.cfg.Auto {
		if err != nil {
			w.d.Note(err)
			w.dropUnacked()
			log.Error("a handler failed in Auto mode, so its message is lost", "id", id, "error", err)
		}
		return
	}
	cause, unheard := err, err != nil
	if cause == nil {
		cause = ErrNoVerdict
	}
	for _, t := range w.tasks {
		if t.Verdict().Outcome != envelope.Undecided {
			continue
		}
		unheard = false
		if t.Decide(envelope.Verdict{Outcome: envelope.Retried, Cause: cause, Delay: hook.ByPolicy}) == nil && err == nil {
			log.Error("a handler gave no verdict, so its message is retried", "id", t.envelope.ID, "error", cause)
		}
	}
	if unheard {
		log.Warn("a handler returned an error after its verdict, which stands", "id", id, "error", err)
	}
}

// dropUnacked counts what a failed handler loses in Auto mode.
func (w *worker) dropUnacked() {
	for _, t := range w.tasks {
		if t.Verdict().Outcome == envelope.Undecided {
			w.d.Drop(1)
		}
	}
}

// untilAllEnd returns a context for a batch from several Epochs. It outlives all
// but the last, or the end of one would fail the messages of the others.
func untilAllEnd(tasks []*Task) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var left atomic.Int32
	stops := map[*Epoch]func() bool{}
	for _, t := range tasks {
		stops[t.epoch] = nil
	}
	left.Store(int32(len(stops)))
	for e := range stops {
		stops[e] = context.AfterFunc(e.ctx, func() {
			if left.Add(-1) == 0 {
				cancel(context.Cause(e.ctx))
			}
		})
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// A handlerContext ends with its Epoch, and has the values of Run's context.
type handlerContext struct {
	context.Context
	values context.Context
}

func (c *handlerContext) Value(key any) any {
	if v := c.Context.Value(key); v != nil { // package context finds the cause this way
		return v
	}
	return c.values.Value(key)
}
