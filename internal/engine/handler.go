package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/hook"
)

var errNoVerdict = errors.New("the handler returned nil without a verdict; end it with return e.Ack()")

// A handler calls the user's function for one worker, with its context, timeout and hook.
type handler struct {
	size   int // the most Tasks in one call
	do     func(context.Context, []*Task) error
	values context.Context

	ctx      *handlerContext // reused while its parent stays the same
	hookDone func(error)     // of the present call
}

func single(h envelope.Handler) handler {
	return handler{size: 1, do: func(ctx context.Context, tasks []*Task) error { return h(ctx, &tasks[0].current.envelope) }}
}

func batched(size int, h envelope.BatchHandler) handler {
	return handler{size: size, do: func(ctx context.Context, tasks []*Task) error { return h(ctx, envelopes(tasks)) }}
}

// call runs the user's function, and returns its error or its panic.
func (h *handler) call(tasks []*Task) (err error) {
	cfg, id := &tasks[0].epoch.s.cfg, tasks[0].current.envelope.ID
	parent := tasks[0].context()
	if slices.ContainsFunc(tasks[1:], func(t *Task) bool { return t.context() != parent }) {
		var release func()
		parent, release = untilAllEnd(tasks)
		defer release()
	}
	if h.ctx == nil || h.ctx.Context != parent {
		h.ctx = &handlerContext{parent, h.values}
	}
	var ctx context.Context = h.ctx
	if cfg.Hooks.Handle != nil {
		var observed context.Context
		if observed, h.hookDone = cfg.Hooks.Handle(ctx, cfg.Source, envelopes(tasks)); observed != nil {
			ctx = observed
		}
	}
	if cfg.HandlerTimeout > 0 {
		var release func()
		ctx, release = withTimeout(ctx, cfg, id)
		defer release()
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
			cfg.Log.Error("a handler panicked", "id", id, "error", err, "stack", string(debug.Stack()))
		}
	}()
	return h.do(ctx, tasks)
}

// finish follows a call that returned err. It retries the messages that were given no
// verdict. If those were acked beforehand, it counts them as lost instead.
func (h *handler) finish(tasks []*Task, err error) {
	if done := h.hookDone; done != nil {
		h.hookDone = nil
		defer done(err)
	}
	s, id, cause := tasks[0].epoch.s, tasks[0].current.envelope.ID, err
	if cause == nil {
		cause = errNoVerdict
	}
	var retried, acked bool
	for _, t := range tasks {
		a := t.current
		switch acked = acked || a.autoAcked; {
		case a.autoAcked && err == nil, a.decided.Load():
		case a.autoAcked:
			s.Stats.Drop(1)
		default:
			retried = true
			if a.Decide(envelope.Verdict{Outcome: envelope.Retried, Cause: cause, Delay: hook.ByPolicy}) == nil && err == nil {
				s.cfg.Log.Error("a handler gave no verdict, so its message is retried", "id", a.envelope.ID, "error", cause)
			}
		}
	}
	if err != nil && acked {
		s.Stats.Note(err)
		s.cfg.Log.Error("a handler failed in Auto mode, so its message is lost", "id", id, "error", err)
	} else if err != nil && !retried {
		s.cfg.Log.Warn("a handler returned an error after its verdict, which stands", "id", id, "error", err)
	}
}

// context ends when t's handler should stop. An acked message will not come again, so only a halt stops that.
func (t *Task) context() context.Context {
	if t.current.autoAcked {
		return t.epoch.s.ctx
	}
	return t.epoch.ctx
}

// withTimeout applies Options.HandlerTimeout. It logs a timeout at once, since a
// handler that ignores its context may never return.
func withTimeout(ctx context.Context, cfg *Config, id string) (_ context.Context, release func()) {
	timed, cancel := context.WithTimeout(ctx, cfg.HandlerTimeout)
	warn := func() {
		if errors.Is(timed.Err(), context.DeadlineExceeded) {
			cfg.Log.Warn("a handler has run out of time", "id", id, "timeout", cfg.HandlerTimeout)
		}
	}
	stop := context.AfterFunc(timed, warn)
	return timed, func() {
		if stop() { // the handler has returned before warn could run
			warn()
		}
		cancel()
	}
}

// untilAllEnd returns a context for a batch from several Epochs. It ends with the
// last of them, so that the end of one does not fail the messages of the others.
func untilAllEnd(tasks []*Task) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	parents := map[context.Context]bool{}
	for _, t := range tasks {
		parents[t.context()] = true
	}
	go func() {
		var cause error
		for parent := range parents {
			chans.Await(parent.Done(), ctx.Done())
			cause = context.Cause(parent)
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}

// A handlerContext ends with its Context, and also has the values of Run's context.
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
