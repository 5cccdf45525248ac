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
const maxTimeouts = 100

// WithTimeout returns a context that ends with [context.DeadlineExceeded] once the broker has answered
// no lookup or declaration on conn for as long as timeout. It also ends after about 100 timeouts.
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
	return timeoutContext{parent, ctx}, func() { cancel(nil) }
}

var errSilent = errors.New("the broker is silent")

// A timeoutContext ends with limited, but reports a timeout as a deadline does. Its values come
// from the parent, since a context derived from it would otherwise take limited's error.
type timeoutContext struct {
	context.Context
	limited context.Context
}

func (c timeoutContext) Done() <-chan struct{} { return c.limited.Done() }

func (c timeoutContext) Err() error {
	err := c.limited.Err()
	if err != nil && errors.Is(context.Cause(c.limited), errSilent) {
		return context.DeadlineExceeded
	}
	return err
}
