// Package sendnow sends the retries that wait in the broker to their queue, before they are due.
//
// A level of package delay holds the messages of all queues, and only its first message can expire.
// So the others must go back in the order in which they were: see subscription.
package sendnow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// stopTimeout is how long the copies in flight have, once the caller's context ends, to be confirmed and acked.
const stopTimeout = 3 * time.Second

// Queue sends every retry and postponed message that waits for queues straight to its queue, each at most
// once. queues is one work queue, or all partitions of one. It returns how many it has sent, also with an error.
//
// progress may be nil. It is called on the caller's goroutine with the number so far, and must be quick:
// the delayed messages of other queues wait meanwhile.
//
// After an error, or once ctx ends, the retries that were not sent still wait. One whose copy was
// in flight when a connection failed, or when the broker blocked publishing, can run twice.
func Queue(ctx context.Context, conn *link.Conn, queues []string, progress func(sent int)) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(conn.Context(), func() { cancel(link.ErrClosed) })()

	c := &call{id: uuid.NewString(), queues: map[string]bool{}, progress: progress}
	for _, queue := range queues {
		c.queues[queue] = true
	}
	places, err := find(ctx, conn, queues)
	if err == nil && len(places.levels)+len(places.tiers) > 0 {
		err = c.run(ctx, conn, places)
	}
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, link.ErrClosed) {
		err = cause
	}
	return c.sent, err
}

// A call is one call of Queue.
type call struct {
	id       string // marks its copies, so that one which fails again is not sent twice
	queues   map[string]bool
	progress func(sent int)
	sent     int

	out     *output
	session *link.Session
	abort   context.CancelCauseFunc // closes session, which returns all that it holds

	unreached []string // the delay queues that were too long to read to the end
}

// run reads the delay queues on a connection of its own. Closing that puts their
// messages back even if a channel hangs, and disturbs no other user of conn.
func (c *call) run(ctx context.Context, conn *link.Conn, p places) (err error) {
	work, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	c.abort = abort
	defer context.AfterFunc(ctx, func() {
		link.Sleep(work, stopTimeout)
		abort(ctx.Err())
	})()

	if c.out, err = openOutput(ctx, work, conn); err != nil {
		return err
	}
	defer c.out.close()
	err = conn.WithSeparateConnection(work, func(s *link.Session) error {
		c.session = s
		if len(p.levels) > 0 {
			err := delay.WithSendLock(ctx, s, func() error { return c.readAll(ctx, p.levels) })
			if err != nil {
				return explainRead(delay.SendLock, err)
			}
		}
		return c.readAll(ctx, p.tiers)
	})
	switch {
	case err != nil && work.Err() != nil:
		return context.Cause(work)
	case err == nil && len(c.unreached) > 0:
		return fmt.Errorf("more retries may wait in %q, behind %d other messages, and cannot be reached; they run when they are due", c.unreached, window)
	}
	return err
}

func (c *call) readAll(ctx context.Context, delayQueues []string) error {
	for _, name := range delayQueues {
		if err := c.read(ctx, name); err != nil {
			return explainRead(name, err)
		}
	}
	return nil
}

// explainRead adds the fix to the broker's refusal of a call on queue.
func explainRead(queue string, err error) error {
	if topology.AccessRefused(err) && !errors.Is(err, topology.ErrNoPermission) && !errors.Is(err, errNoWrite) {
		return fmt.Errorf("%w at %q; grant the user configure and read permission on that name: %w", topology.ErrNoPermission, queue, err)
	}
	return topology.ExplainDown(err)
}
