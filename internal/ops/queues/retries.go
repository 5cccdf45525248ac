package queues

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/sendnow"
	"github.com/ackq/ackq/internal/topology"
)

// SendRetries makes the retries of a queue run now: those that wait in the broker, and those that
// wait in a worker with RemoteControl. It returns how many there were, also with an error.
//
// progress may be nil. It gets the number so far, and must be quick. Once ctx ends, the rest go on waiting.
func SendRetries(ctx context.Context, conn *broker.Conn, name string, progress func(sent int)) (int, error) {
	t, err := findSteered(ctx, conn, name)
	if err != nil {
		return 0, err
	}
	sent := 0
	if !t.exclusive && (t.kind != streamGroup || hasQueue(ctx, conn, name)) { // otherwise they all wait in the worker
		if sent, err = sendnow.Queue(ctx, handle.Link(conn), t.queues(), progress); err != nil {
			return sent, fmt.Errorf("send the retries of %q: %w", name, err)
		}
	}
	woken, err := remote.RetryNow(ctx, handle.Link(conn), name)
	if woken > 0 && progress != nil {
		progress(sent + woken)
	}
	// Without the permission for remote control, a plain queue's user most likely has no worker that uses it.
	if err != nil && (t.kind != plainQueue || !topology.AccessRefused(err)) {
		return sent + woken, fmt.Errorf("reach the retries that wait in the workers of %q: %w", name, err)
	}
	return sent + woken, nil
}

func hasQueue(ctx context.Context, conn *broker.Conn, name string) bool {
	_, err := conn.Inspect(ctx, name)
	return err == nil
}
