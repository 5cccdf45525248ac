package topology

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// KeepsDeadLetters reports whether the queue's arguments make it keep a dead letter
// until another queue has taken it. Any other queue drops one that is not taken at once.
func (q *Queue) KeepsDeadLetters() bool {
	return q.Args[ArgType] == Quorum && q.Args[ArgDeadExchange] != nil &&
		q.Args[ArgDeadStrategy] == "at-least-once" && q.Args[ArgOverflow] == RejectPublish
}

// recheckAfter is how long a RunningCheck keeps its answer, since each may cost a connection.
const recheckAfter = time.Second

// A RunningCheck finds out whether one queue can take messages now. A quorum queue that
// is down, or that another client is still creating, can be declared and counts as empty.
type RunningCheck struct {
	mu  sync.Mutex
	at  time.Time
	err error
}

// Check returns nil if the queue is running, or if the broker refuses the calls that would show it.
func (c *RunningCheck) Check(ctx context.Context, conn *link.Conn, queue string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.at) < recheckAfter {
		return c.err
	}
	err := checkRunning(ctx, conn, queue)
	if ctx.Err() == nil {
		c.at, c.err = time.Now(), err
	}
	return err
}

func checkRunning(ctx context.Context, conn *link.Conn, queue string) error {
	q, err := link.Do(ctx, conn.Consume, func(s *link.Session) (amqp.Queue, error) { return CountOn(s, queue) })
	connected := true
	if err == nil && q.Messages == 0 && q.Consumers == 0 {
		connected = false
		err = conn.WithSeparateConnection(ctx, func(s *link.Session) error { // peek may close the connection
			connected = true
			_, err := peek(s, queue)
			return err
		})
	}
	switch code := link.Code(err); {
	case err == nil:
		return nil
	case code != 0 && code != amqp.InternalError && code != amqp.NotFound && code != amqp.ConnectionForced:
		return nil // a refusal, as for a permission or a limit, says nothing about the queue
	case !connected:
		return fmt.Errorf("open a connection to check %q: %w", queue, err)
	}
	return fmt.Errorf("%q does not answer; start its nodes, or wait for it: %w", queue, err)
}
