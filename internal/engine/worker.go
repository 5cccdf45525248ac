package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/share"
)

// A run is the Tasks that one worker has. It changes only with Scheduler.mu held.
type run struct {
	tasks []*Task
	since time.Duration
}

// A worker is a goroutine that takes Tasks from a Scheduler, and passes them to a handler.
type worker struct {
	run
	s       *Scheduler
	handler handler
	poolRun share.Run // zero unless it has a worker of a shared pool
}

// startWorkers starts the workers, which end after the drain. The end of ctx begins
// the drain. Handlers' contexts have the values of ctx, but do not end with it.
func (s *Scheduler) startWorkers(ctx context.Context, h handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meter.workers, s.drain.run = s.cfg.Workers*h.size, ctx
	h.values = context.WithoutCancel(ctx)
	for s.addWorker(h); s.pool == nil && len(s.runs) < s.cfg.Workers; {
		s.addWorker(h)
	}
}

func (s *Scheduler) addWorker(h handler) {
	w := &worker{s: s, handler: handler{size: h.size, do: h.do, values: h.values}}
	s.runs = append(s.runs, &w.run)
	go w.loop()
}

// RunOnce runs h on one delivery, on the caller's goroutine. It returns the verdict that a source would be given.
func RunOnce(cfg Config, from Delivery, h envelope.Handler) envelope.Verdict {
	w, t := &worker{s: newScheduler(cfg), handler: single(h)}, new(Task)
	w.handler.values = context.Background()
	epoch := w.s.Begin(Rules{})
	defer epoch.End()
	epoch.Push(t, from)
	w.next()
	w.handler.finish(w.tasks, w.handler.call(w.tasks))
	return t.first.Verdict()
}

func (w *worker) loop() {
	defer func() {
		if len(w.tasks) > 0 { // the handler called runtime.Goexit
			w.handler.finish(w.tasks, errors.New("the handler ended its goroutine"))
			w.exitWatchers()
			go w.loop()
		}
	}()
	for w.next() {
		if w.enterWatchers(); len(w.tasks) > 0 {
			w.handler.finish(w.tasks, w.handler.call(w.tasks))
			w.exitWatchers()
		}
	}
}

// next finishes the worker's Tasks, if any, and waits for others. It reports false if none will come.
func (w *worker) next() bool {
	s := w.s
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for _, t := range w.tasks {
		s.finish(t)
	}
	s.meter.recordRun(len(w.tasks), now-w.since)
	s.addActive(-len(w.tasks), now)
	w.leavePool()
	clear(w.tasks)
	for w.since = now; ; w.since = s.now() {
		if w.tasks = s.take(w.tasks[:0], w.handler.size, w.since); len(w.tasks) > 0 {
			w.enterPool()
			return true
		} else if s.stopped() || w.endIfSpare() {
			return false
		}
		s.waitForMore(w.handler.size)
	}
}

// enterWatchers calls Watcher.Enter for the Tasks that have one, side by side, and skips those that must not run.
func (w *worker) enterWatchers() {
	if !slices.ContainsFunc(w.tasks, func(t *Task) bool { return t.Watcher != nil }) {
		return
	}
	var calls sync.WaitGroup
	for _, t := range slices.Clone(w.tasks) {
		if t.Watcher != nil {
			calls.Go(func() {
				if !t.Watcher.Enter(t.alone) {
					w.skip(t)
				}
			})
		}
	}
	calls.Wait()
}

// skip finishes t with no handler run.
func (w *worker) skip(t *Task) {
	s := w.s
	s.mu.Lock()
	defer s.mu.Unlock()
	w.tasks = slices.DeleteFunc(w.tasks, func(other *Task) bool { return other == t })
	s.Stats.counters.HandedOut--
	s.finish(t)
	s.addActive(-1, s.now())
	s.more.Signal()
}

func (w *worker) exitWatchers() {
	for _, t := range w.tasks {
		if t.Watcher != nil {
			t.Watcher.Exit()
		}
	}
}
