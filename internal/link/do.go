package link

import (
	"context"
)

// maxPendingCalls bounds the goroutines that Do leaves waiting for a broker that does
// not answer. Lookup has the same limit, counted separately.
const maxPendingCalls = 16

// Do runs f on a live Session, and again on the next one if that is lost. It returns when ctx ends, even
// if f is still blocked in a call. So f must return its result, and not write to the caller's variables.
func Do[T any](ctx context.Context, l *Link, f func(*Session) (T, error)) (T, error) {
	return do(ctx, l, l.callSlots, f)
}

// Lookup is Do for a lookup that the user requests. Lookups can be many and slow, so they
// have their own slots and do not delay declarations.
func Lookup[T any](ctx context.Context, l *Link, f func(*Session) (T, error)) (T, error) {
	return do(ctx, l, l.lookupSlots, f)
}

func do[T any](ctx context.Context, l *Link, slots chan struct{}, f func(*Session) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	for crashedBefore := false; ; {
		if ctx.Err() != nil {
			return zero, l.ContextErr(ctx)
		}
		s, err := l.Session(ctx)
		if err != nil {
			return zero, err
		}
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			continue
		}
		done := make(chan result, 1)
		go func() {
			defer func() { <-slots }()
			value, err := f(s)
			done <- result{value, err}
		}()
		select {
		case r := <-done:
			if r.err == nil {
				return r.value, nil
			}
			// An internal error fails every call on the connection, and does not say which one has caused it.
			crashed := s.crashed(r.err)
			if again := s.interrupted(r.err) || crashed && !crashedBefore; !again {
				return r.value, r.err
			}
			crashedBefore = crashedBefore || crashed
		case <-ctx.Done():
		}
	}
}
