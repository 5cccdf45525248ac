package queues

import (
	"context"
	"sync"
	"time"
)

// A job is a call to the broker or its API that is repeated, and may be slow. A reading starts its
// jobs, waits while they keep ending, and then uses the last result of each.
type job[T any] struct {
	mu      sync.Mutex
	started time.Time // zero unless it is running
	last    result[T]
}

// A result is that of one run of a job. The zero value is none.
type result[T any] struct {
	value          T
	started, ended time.Time
}

// result returns the last result, and for how long the present run has lasted.
func (j *job[T]) result() (last result[T], running time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.started.IsZero() {
		return j.last, 0
	}
	return j.last, max(time.Since(j.started), 1)
}

// start runs f in the background, unless the last run has not ended. A run that its context cuts short has no result.
func (j *job[T]) start(ctx context.Context, b *batch, f func(context.Context) T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.started.IsZero() {
		return
	}
	j.started = time.Now()
	b.run(func() {
		value := f(ctx)
		j.mu.Lock()
		defer j.mu.Unlock()
		if ctx.Err() == nil {
			j.last = result[T]{value, j.started, time.Now()}
		}
		j.started = time.Time{}
	})
}

// A batch is the jobs that one reading has started.
type batch struct {
	goroutines *sync.WaitGroup
	ended      chan struct{}
	running    int
}

func newBatch(goroutines *sync.WaitGroup, maxJobs int) *batch {
	return &batch{goroutines: goroutines, ended: make(chan struct{}, maxJobs)}
}

func (b *batch) run(f func()) {
	b.running++
	b.goroutines.Go(func() {
		f()
		b.ended <- struct{}{}
	})
}

// wait returns when all the jobs have ended, or the round has no more patience for the next.
func (b *batch) wait(ctx context.Context, r round) {
	for b.running > 0 && b.waitForOne(ctx, r) {
		b.running--
	}
}

func (b *batch) waitForOne(ctx context.Context, r round) bool {
	ctx, cancel := r.patience(ctx)
	defer cancel()
	select {
	case <-b.ended:
		return true
	case <-ctx.Done():
		return false
	}
}
