package link

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A userCallResult is the result of one try at running the user's function.
type userCallResult struct {
	ran   bool
	err   error
	crash *crash
}

// WithUserChannel runs the user's f at most once, on a channel that ackq does not
// need. result is the error from f, and err says why f gave no result. If f panics or
// calls Goexit while WithUserChannel waits, the caller's goroutine does the same.
func (l *Link) WithUserChannel(ctx context.Context, f func(*amqp.Channel) error) (result, err error) {
	for ctx.Err() == nil {
		s, err := l.Session(ctx)
		if err != nil {
			return nil, err
		}
		if err := s.channels.acquire(ctx, userOwned); err != nil {
			if s.Lost() {
				continue
			}
			return nil, err
		}
		done := make(chan userCallResult, 1)
		go func() { done <- l.callOnChannel(ctx, s, f) }()
		select {
		case o := <-done:
			switch {
			case o.crash != nil:
				o.crash.propagate()
			case o.ran:
				return o.err, nil
			case o.err != nil && !s.interrupted(o.err):
				return nil, o.err
			}
		case <-ctx.Done():
		}
	}
	return nil, l.ContextErr(ctx)
}

func (l *Link) callOnChannel(ctx context.Context, s *Session, f func(*amqp.Channel) error) (result userCallResult) {
	ch, err := s.openAcquired(userOwned)
	if err != nil {
		return userCallResult{err: err}
	}
	result.err = closeAfter(ch, func(ch *amqp.Channel) (err error) {
		if result.ran = ctx.Err() == nil; result.ran {
			// The crash is logged even if the caller gets it, since the second panic has a different stack.
			result.crash = l.conn.protect("the function given to WithChannel", func() { err = f(ch) })
		}
		return err
	})
	return result
}
