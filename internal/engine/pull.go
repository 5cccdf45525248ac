package engine

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/ackq/ackq/envelope"
)

var errStopped = errors.New("engine: stopped")

// Next waits for an Envelope, to which the caller must give a verdict. After a shutdown it returns the cause.
func (r *Runner) Next(ctx context.Context) (*envelope.Envelope, error) {
	var one [1]*Task
	tasks, err := r.receive(ctx, one[:0], 1)
	if err != nil {
		return nil, err
	}
	return &tasks[0].current.envelope, nil
}

// NextBatch is Next for a batch.
func (r *Runner) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	tasks, err := r.receive(ctx, nil, r.Scheduler.cfg.BatchSize)
	return envelopes(tasks), err
}

// All yields what Next returns. It ends with no error after Close, and otherwise with one.
func (r *Runner) All(ctx context.Context) iter.Seq2[*envelope.Envelope, error] {
	return func(yield func(*envelope.Envelope, error) bool) {
		for {
			e, err := r.Next(ctx)
			if r.closedByUser(err) || !yield(e, err) || err != nil {
				return
			}
		}
	}
}

func envelopes(tasks []*Task) (batch []*envelope.Envelope) {
	if len(tasks) > 0 {
		batch = make([]*envelope.Envelope, len(tasks))
	}
	for i, t := range tasks {
		batch[i] = &t.current.envelope
	}
	return batch
}

// receive starts the Runner, waits for up to n Tasks, and calls the Receive hook.
func (r *Runner) receive(ctx context.Context, tasks []*Task, n int) ([]*Task, error) {
	if r.Scheduler.pool != nil {
		return nil, r.errorf("Config.Pool bounds the handlers of Run and RunBatch; use one of those, or remove it")
	} else if ctx.Err() == nil {
		r.Start()
	}
	cfg, since := &r.Scheduler.cfg, time.Time{}
	if cfg.Hooks.Receive != nil {
		since = time.Now()
	}
	tasks, err := r.Scheduler.pull(ctx, tasks, n)
	if errors.Is(err, errStopped) {
		r.Stop(nil) // Run may not have seen its context end yet
		err = context.Cause(r.Closing())
	} else if err == nil && cfg.Hooks.Receive != nil {
		cfg.Hooks.Receive(ctx, cfg.Source, envelopes(tasks), since)
	}
	return tasks, err
}

// pull waits for up to n Tasks. It returns errStopped once nothing more will be handed out.
func (s *Scheduler) pull(ctx context.Context, tasks []*Task, n int) ([]*Task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for watching := false; ctx.Err() == nil; s.waitForMore(n) {
		now := s.now()
		tasks = s.take(tasks, n, now)
		for _, t := range tasks {
			if t.current.autoAcked { // no verdict will come
				s.finish(t)
				s.addActive(-1, now)
			} else {
				t.pulled = true
				t.epoch.pulled++
			}
		}
		switch {
		case len(tasks) > 0:
			return tasks, nil
		case s.stopped():
			return nil, errStopped
		case !watching:
			watching = true
			defer context.AfterFunc(ctx, s.Wake)()
		}
	}
	s.request.callerLeft = true
	s.askGates(0, s.now()).callerLeft = false
	s.more.Signal() // this caller may have been woken for a Task, or others may wait for tokens
	return nil, ctx.Err()
}

// finishPulled finishes t if a caller of Next has it. There the verdict stands for the handler's return.
func (s *Scheduler) finishPulled(t *Task) {
	if !t.pulled {
		return
	}
	t.pulled, t.epoch.pulled = false, t.epoch.pulled-1
	if s.finish(t); !t.epoch.ended { // otherwise End has counted it out
		s.addActive(-1, s.now())
	}
}
