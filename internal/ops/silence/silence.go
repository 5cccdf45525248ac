// Package silence is a timeout for work that takes many calls to the broker.
//
// Declaring the delay queues, or counting a queue's partitions, can take hundreds of
// calls. A plain timeout would end that work on a broker that is only distant or busy.
package silence

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
)

// maxTimeouts bounds the whole work, since the answers may be to other work on the connection.
const maxTimeouts = 30

// WithTimeout returns a context that ends with [context.DeadlineExceeded] once the broker has answered
// no lookup or declaration on conn for as long as timeout. It also ends after about 30 timeouts.
func WithTimeout(parent context.Context, conn *broker.Conn, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	start := time.Now()
	go func() {
		for wait := timeout; link.Sleep(ctx, wait); {
			wait = timeout - time.Since(handle.Link(conn).LastAnswer())
			if wait <= 0 || time.Since(start)/maxTimeouts >= timeout {
				cancel(errSilent)
			}
		}
	}()
	return timeoutContext{ctx, context.WithoutCancel(parent)}, func() { cancel(nil) }
}

var errSilent = errors.New("the broker is silent")

// A timeoutContext reports a timeout as a deadline does.
type timeoutContext struct {
	context.Context
	values context.Context
}

func (c timeoutContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), errSilent) {
		return context.DeadlineExceeded
	}
	return err
}

// Value hides the embedded context from derived ones, which would otherwise take its error.
func (c timeoutContext) Value(key any) any { return c.values.Value(key) }
