package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// ErrNoVerdict is the cause of the retry for a handler that forgot its verdict.
var ErrNoVerdict = errors.New("the handler returned nil without a verdict; end it with return e.Ack()")

// Start runs h on that many workers until the Dispatcher has drained. Handlers'
// contexts have the values of ctx, but do not end with it. In Manual mode its
// end begins the drain.
func (d *Dispatcher) Start(ctx context.Context, workers int, h envelope.Handler) {
	d.mu.Lock()
	if d.meter.workers = workers; !d.cfg.Auto {
		d.run = ctx
	}
	d.mu.Unlock()
	values := context.WithoutCancel(ctx)
	for range workers {
		go (&worker{d: d, handler: h, values: values}).run()
	}
}

// Once runs h on the next Task, on the caller's goroutine.
func (d *Dispatcher) Once(h envelope.Handler) {
	if w := (&worker{d: d, handler: h, values: context.Background()}); w.next() {
		w.conclude(w.call())
	}
}

type worker struct {
	d       *Dispatcher
	handler envelope.Handler
	values  context.Context

	task  *Task
	epoch *Epoch
	ctx   context.Context // for the handlers of epoch
}

func (w *worker) run() {
	defer func() {
		if w.task != nil { // the handler called runtime.Goexit
			w.conclude(errors.New("the handler ended its goroutine"))
			go w.run()
		}
	}()
	for w.next() {
		w.conclude(w.call())
	}
}

// next finishes the present Task, if any, and waits for another.
func (w *worker) next() bool {
	d := w.d
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.task != nil {
		d.finish(1)
	}
	for w.task = d.take(); w.task == nil; w.task = d.take() {
		if d.over() {
			return false
		}
		d.starve()
	}
	if w.epoch != w.task.epoch {
		w.epoch, w.ctx = w.task.epoch, &handlerContext{w.task.epoch.ctx, w.values}
	}
	return true
}

func (w *worker) call() (err error) {
	ctx, e, log := w.ctx, &w.task.envelope, w.d.cfg.Log
	if timeout := w.d.cfg.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
		timed, id := ctx, e.ID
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
			log.Error("a handler panicked", "id", e.ID, "error", err, "stack", string(debug.Stack()))
		}
	}()
	return w.handler(ctx, e)
}

// conclude gives the verdict for a handler that returned err without one.
func (w *worker) conclude(err error) {
	t, log := w.task, w.d.cfg.Log
	switch {
	case w.d.cfg.Auto:
		if err != nil {
			log.Error("a handler failed in Auto mode, so its message is lost", "id", t.envelope.ID, "error", err)
		}
	case t.Verdict().Outcome != envelope.Undecided:
		if err != nil {
			log.Warn("a handler returned an error after its verdict, which stands", "id", t.envelope.ID, "error", err)
		}
	default:
		cause := err
		if cause == nil {
			cause = ErrNoVerdict
		}
		if t.Decide(envelope.Verdict{Outcome: envelope.Retried, Cause: cause, Delay: hook.ByPolicy}) == nil && err == nil {
			log.Error("a handler gave no verdict, so its message is retried", "id", t.envelope.ID, "error", cause)
		}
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
