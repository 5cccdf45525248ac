package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/envelope"
)

var errStopped = errors.New("engine: stopped")

// next waits for an Envelope, to which the caller must give a verdict.
func (s *Scheduler) next(ctx context.Context) (*envelope.Envelope, error) {
	var one [1]*Task
	tasks, err := s.receive(ctx, one[:0], 1)
	if err != nil {
		return nil, err
	}
	return &tasks[0].current.envelope, nil
}

// nextBatch is next for a batch.
func (s *Scheduler) nextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	tasks, err := s.receive(ctx, nil, s.cfg.BatchSize)
	return envelopes(tasks), err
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

// receive is pull, followed by the Receive hook.
func (s *Scheduler) receive(ctx context.Context, tasks []*Task, n int) ([]*Task, error) {
	if s.cfg.Hooks.Receive == nil {
		return s.pull(ctx, tasks, n)
	}
	since := time.Now()
	tasks, err := s.pull(ctx, tasks, n)
	if err == nil {
		s.cfg.Hooks.Receive(ctx, s.cfg.Source, envelopes(tasks), since)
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
				s.finish(t, now)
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
	if t.pulled {
		s.finish(t, s.now())
		t.pulled = false
		t.epoch.pulled--
	}
}
