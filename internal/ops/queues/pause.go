package queues

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

// A PauseResult says whom a pause, or its end, has reached.
type PauseResult struct {
	// Workers counts those with RemoteControl that have answered. WorkersErr is why they could not be asked.
	Workers    int
	WorkersErr error

	// Others counts the subscriptions that the queue still has after a pause. It is 0 for a stream's
	// group, whose readers the broker does not count.
	Others int

	// UnknownGroup says that a stream's group has no dead-letter queue and no reader that answers, so its name may be mistyped.
	UnknownGroup bool
}

// Pause pauses or resumes all the workers of a queue that have RemoteControl, and those that start later. It
// then waits a moment to see who follows. The error matches [broker.ErrNotFound] if there is no such queue, and no pause to end.
func Pause(ctx context.Context, conn *broker.Conn, name string, paused bool) (result PauseResult, _ error) {
	t, err := setPaused(ctx, conn, name, paused)
	if err != nil {
		return result, err
	}
	observer := remote.NewObserver(handle.Link(conn))
	defer observer.Close()
	workers, err := observer.Workers(ctx, []string{name})
	result.Workers, result.WorkersErr = len(workers[name]), err
	if paused && t.kind == streamGroup && result.Workers == 0 {
		result.UnknownGroup, _ = lookup(ctx, conn, func(s *link.Session) (bool, error) {
			return topology.QueueMissing(s, topology.DeadQueue(name)), nil
		})
	}
	if !paused || t.kind == streamGroup {
		return result, nil
	}
	const checkEvery = 100 * time.Millisecond
	for end := time.Now().Add(pauseGrace); ; {
		result.Others = countConsumers(ctx, conn, t)
		if result.Others == 0 || result.Workers == 0 && err == nil || time.Now().After(end) || !link.Sleep(ctx, checkEvery) {
			return result, nil
		}
	}
}

func setPaused(ctx context.Context, conn *broker.Conn, name string, paused bool) (target, error) {
	t, err := findSteered(ctx, conn, name)
	// A pause outlasts a temporary queue, and would hold for the next worker.
	if err != nil && (paused || checkName(name) != nil || !isPaused(ctx, conn, name)) {
		return t, err
	}
	if err := remote.SetPaused(ctx, handle.Link(conn), name, paused); err != nil {
		return t, fmt.Errorf("change the pause of %q: %w", name, err)
	}
	return t, nil
}

// countConsumers leaves out a queue that cannot be counted.
func countConsumers(ctx context.Context, conn *broker.Conn, t target) (n int) {
	for _, queue := range t.queues() {
		info, _ := conn.Inspect(ctx, queue)
		n += info.Consumers
	}
	return n
}

// isPaused is false if the user may not look. It declares nothing.
func isPaused(ctx context.Context, conn *broker.Conn, name string) bool {
	observer := remote.NewObserver(handle.Link(conn))
	defer observer.Close()
	paused, _ := observer.Paused(ctx, name)
	return paused
}
