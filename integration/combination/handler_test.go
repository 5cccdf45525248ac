package combination_test

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/ackq/ackq/envelope"
)

// step returns what to do with m when it has run n times before. A fault can
// take the place of its script.
func (w *world) step(m *message, n int) step {
	switch {
	case w.failing.on():
		return step{verdict: &verdict{name: "error", give: returns(errFailed)}}
	case w.requeueing.on():
		return step{verdict: &verdict{name: "requeue", give: requeue}}
	}
	return w.plan.step(m, n)
}

// handle follows the scripts of a batch, and records what happens.
func (p *process) handle(ctx context.Context, batch []*envelope.Envelope) error {
	w, h := p.world, p.world.history
	defer w.enterPool()()
	if p.killed.Load() {
		return p.crashed()
	}
	p.checkNotPaused()
	p.handlers.Add(1)
	var runs []*run
	var longest step
	var slowest *envelope.Envelope
	for _, e := range batch {
		w.checkNotEarly(w.byID[e.ID])
		w.checkPicked(w.byID[e.ID])
		r := h.start(ctx, p, w.byID[e.ID], e)
		if runs = append(runs, r); r.step.takes >= longest.takes {
			longest, slowest = r.step, e
		}
	}
	defer func() {
		cause := context.Cause(ctx)
		for _, r := range runs {
			r.heeds, r.stopping = !longest.deaf, p.running.Err() != nil
			r.stale = r.stale || p.alive.Err() != nil || cause != nil && !errors.Is(cause, context.DeadlineExceeded)
			h.end(r)
		}
		p.lastRun.Store(time.Now().UnixNano())
		p.handlers.Add(-1)
	}()

	working := ctx
	if longest.deaf {
		working = p.alive
	}
	interrupted := p.spend(working, longest, slowest)
	err := interrupted
	for _, r := range runs {
		if interrupted == nil && !p.killed.Load() {
			err = errors.Join(err, p.decide(ctx, r))
		}
	}
	switch {
	case p.killed.Load():
		return p.crashed()
	case errors.Is(err, errPanic):
		panic(errPanic)
	case errors.Is(err, errGoexit):
		runtime.Goexit()
	}
	if isAuto(w.plan) && err == nil { // no verdict is needed
		for _, r := range runs {
			r.succeeded = r.start
		}
	}
	return err
}

// crashed waits for the link to be cut, or its error could get out as a verdict.
func (p *process) crashed() error {
	<-p.alive.Done()
	return errCrash
}

func (p *process) decide(ctx context.Context, r *run) error {
	h, pulled := p.world.history, isPulled(p.world.plan)
	if pulled { // the verdict frees the key
		h.end(r)
	}
	at := h.now()
	err := r.step.give(ctx, r.envelope)
	if errors.Is(err, errCrash) {
		p.stop(kill, time.Second)
		return err
	}
	if pulled && r.envelope.Verdict().Outcome == envelope.Undecided { // as Run would
		err = r.envelope.Retry(err)
	}
	if r.envelope.Verdict().Outcome == envelope.Acked {
		r.succeeded = at
	}
	r.stale = errors.Is(err, envelope.ErrStale)
	return err
}
