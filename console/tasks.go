package console

import (
	"context"
	"sync"
	"time"
)

// closeGrace is how long Close lets operations put letters back in order.
const closeGrace = 5 * time.Second

// tasks are the goroutines of a Console. They outlast the requests that start them.
type tasks struct {
	stopping context.Context // ends at Close
	ctx      context.Context // ends closeGrace later
	stop     context.CancelFunc
	cancel   context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := new(tasks)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.stopping, t.stop = context.WithCancel(t.ctx)
	return t
}

// start runs f, unless the Console is closed.
func (t *tasks) start(f func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if started = t.stopping.Err() == nil; started {
		t.running.Go(f)
	}
	return started
}

func (t *tasks) close() {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	defer t.cancel()
	defer time.AfterFunc(closeGrace, t.cancel).Stop()
	t.running.Wait()
}
