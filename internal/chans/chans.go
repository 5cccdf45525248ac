// Package chans has the operations on a chan struct{} that many packages need.
package chans

import (
	"context"
	"time"
)

// Signal wakes the receiver of c, which has a buffer of one. It never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// IsClosed reports whether c is closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Await waits until step or limit is closed, and reports whether step is.
func Await(step, limit <-chan struct{}) bool {
	select {
	case <-step:
		return true
	case <-limit:
		return IsClosed(step)
	}
}

// Within waits up to d for step to be closed, and reports whether it is.
func Within(step <-chan struct{}, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return Await(step, ctx.Done())
}
