package combination_test

import (
	"cmp"
	"context"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// progressEvery is less than any StuckAfter of a plan.
const progressEvery = 4 * time.Second

// spend takes the time of a step. It returns an error if ctx ends first.
func (p *process) spend(ctx context.Context, s step, e *envelope.Envelope) error {
	switch {
	case s.reports:
		for left := s.takes; left > 0 && sleep(ctx, min(left, progressEvery)) == nil; left -= progressEvery {
			e.Progress()
			p.lastProgress.Store(time.Now().UnixNano())
		}
	case s.watchesDrain:
		p.watching.Add(1)
		defer p.watching.Add(-1)
		select {
		case <-time.After(s.takes):
		case <-ctx.Done():
		case <-e.Draining():
			if p.running.Err() == nil {
				p.world.history.failf("%s is told of a drain, but %s is not stopping", e.ID, p.name)
			}
		}
	default:
		return sleep(ctx, s.takes)
	}
	return ctx.Err()
}

func requeueIfDraining(_ context.Context, e *envelope.Envelope) error {
	select {
	case <-e.Draining():
		return e.Requeue()
	default:
		return e.Ack()
	}
}

// checkLongJobs adds that a job which reports progress is not stuck, and that a job is told of a drain at once.
func (p *process) checkLongJobs(s health.Status) {
	w := p.world
	since := time.Since(time.Unix(0, p.lastProgress.Load()))
	if s.State == health.Stuck && since < cmp.Or(w.cfg.StuckAfter, 5*time.Minute) {
		w.history.failf("rule 3: %s is stuck %v after a handler reported progress: %s", p.name, since, describe(s))
	}
	if s.State == health.Draining && p.watching.Load() > 0 {
		w.history.failf("%s drains, and has not told %d handlers", p.name, p.watching.Load())
	}
}
