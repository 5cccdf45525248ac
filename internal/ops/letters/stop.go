package letters

import (
	"context"
	"errors"
)

// ErrStopped means that an operation ended early, because its Stop was closed.
var ErrStopped = errors.New("stopped")

// withStop returns a context that also ends, with the cause ErrStopped, when stop is closed.
func withStop(ctx context.Context, stop <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-stop:
			cancel(ErrStopped)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
