package stream

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
)

const (
	// catchUpLimit is how long a handover still starts messages that later ones have passed.
	catchUpLimit = time.Second

	catchUpPollInterval = 5 * time.Millisecond
)

// handOver starts nothing new, waits for what is in hand, stores the position, and ends the turn, which
// frees the lock. It leaves all that to Unassign or the shutdown, if one of those has begun.
func (p *partition) handOver(t *turn) {
	r := p.r
	p.mu.Lock()
	ps, leaving := p.pass, !p.stopped && r.runner.Closing().Err() == nil
	p.leaving = leaving
	p.notifyChanged()
	p.mu.Unlock()
	if !leaving {
		return
	}

	drain, cancel := context.WithTimeout(t.ctx, r.cfg.Drain)
	defer cancel()
	if ps != nil && !ps.finish(drain) && t.ctx.Err() == nil {
		r.log.Warn("a handover has waited for Config.Drain, so the next member repeats the messages in hand", "partition", p.name)
	}
	p.storeLastPosition(t.ctx)
	if !p.keysFinish(drain) && r.runner.Running() { // a caller of Next may never give a verdict
		p.outwaitHandlers(t.ctx)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		t.end()
	}
}

// finish reports whether the handlers and dead letters of ps have finished before ctx ended.
func (ps *pass) finish(ctx context.Context) bool {
	ps.catchUp(ctx)
	ps.holdAbove(unknown)
	ctx, cancel := withCancelOn(ctx, ps.ctx)
	defer cancel()
	return chans.Await(ps.epoch.WhenFinished(), ctx.Done()) && chans.Await(ps.copies.WhenZero(), ctx.Done()) || ps.ctx.Err() != nil
}

// catchUp runs the messages below the highest one that has started. The position stays below
// them, so the next member would otherwise repeat all that has passed them.
func (ps *pass) catchUp(ctx context.Context) {
	r := ps.p.r
	release := ps.holdAbove(unknown)
	goal := ps.started.Load()
	ps.holdAbove(goal)
	release()
	until := r.runner.Scheduler.Now() + min(catchUpLimit, r.cfg.Drain/4)
	for r.runner.Scheduler.Now() < until && ps.ctx.Err() == nil {
		lastGoal := goal
		for _, u := range ps.epoch.Unfinished() {
			if u.Due > until { // the position will not pass it, so all that runs above it is repeated
				goal = min(goal, u.From.(*delivery).offset-1)
			}
		}
		if goal < lastGoal {
			ps.holdAbove(goal)
		}
		if position, _ := ps.progress(); position >= goal || !link.Sleep(ctx, catchUpPollInterval) {
			return
		}
	}
}

// holdAbove keeps the messages above an offset from starting.
func (ps *pass) holdAbove(offset int64) (release func()) {
	return ps.epoch.Hold(engine.Hold{
		Reason: engine.Reasonf("handover", "partition %d goes to another member once its running handlers have finished", ps.p.number),
		Except: func(d engine.Delivery) bool { return d.(*delivery).offset <= offset },
	})
}

// storeLastPosition makes the Envelopes stale first, so that the position changes no more.
func (p *partition) storeLastPosition(ctx context.Context) {
	p.mu.Lock()
	reading := p.pass != nil
	if reading {
		p.endEpoch()
	}
	p.mu.Unlock()
	if !reading {
		return
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	defer p.r.positions.commitWaits.begin()()
	if err := p.r.positions.commit(limited); err != nil && ctx.Err() == nil {
		p.r.log.Warn("cannot store the position at a handover, so the next member repeats some messages", "partition", p.name, "error", err)
	}
}

// outwaitHandlers keeps the lock while handlers ignore the end of their contexts. The next member would run their keys beside them.
func (p *partition) outwaitHandlers(ctx context.Context) {
	grace, cancel := context.WithTimeout(ctx, engine.HaltGrace)
	defer cancel()
	if p.keysFinish(grace) || ctx.Err() != nil {
		return
	}
	p.mu.Lock()
	p.overtime = true
	p.mu.Unlock()
	p.r.log.Error("stalled: a partition cannot be handed over", "error", p.overtimeErr())
	p.keysFinish(ctx)
}

func (p *partition) overtimeErr() error {
	return fmt.Errorf("a handler of partition %q ignores the end of its context, and the next member waits for it to return", p.name)
}
