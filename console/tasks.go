package console

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
)

// Close lets operations put their letters back in order, which can take a pass over the whole queue.
// It waits for longestClose, but for only shortestClose if the broker is away or blocked.
const shortestClose, longestClose = 5 * time.Second, 3 * time.Minute

// tasks are the goroutines of a Console. They outlast the requests that start them.
type tasks struct {
	stopping context.Context // ends at Close
	ctx      context.Context // ends when Close stops waiting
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

func (t *tasks) close(conn *broker.Conn, log *slog.Logger) {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	var watching sync.WaitGroup
	defer watching.Wait()
	defer t.cancel()
	watching.Go(func() { t.cancelWhenDue(conn, log) })
	t.running.Wait()
}

func (t *tasks) cancelWhenDue(conn *broker.Conn, log *slog.Logger) {
	for start := time.Now(); ; {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(shortestClose):
		}
		if s := conn.Status(); !s.Connected || s.Blocked != "" || time.Since(start) >= longestClose {
			log.Warn("ackq: the console has stopped waiting for the broker; no dead letter is lost, but their order may have changed")
			t.cancel()
			return
		}
		log.Info("ackq: the console is putting dead letters back in order before it closes")
	}
}
