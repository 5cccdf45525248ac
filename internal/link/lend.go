package link

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A loan is what became of one try at running the user's function.
type loan struct {
	ran   bool
	err   error
	crash *crash
}

// Lend runs the user's f at most once, on a channel that ackq does not need. It
// returns the result of f, or else why there is none. If f crashes while Lend
// waits, so does the caller.
func (l *Link) Lend(ctx context.Context, f func(*amqp.Channel) error) (result, err error) {
	for ctx.Err() == nil {
		s, err := l.Session(ctx)
		if err != nil {
			return nil, err
		}
		if err := s.channels.take(ctx, lent); err != nil {
			if s.Lost() {
				continue
			}
			return nil, err
		}
		done := make(chan loan, 1)
		go func() { done <- l.lend(ctx, s, f) }()
		select {
		case o := <-done:
			switch {
			case o.crash != nil:
				o.crash.repeat()
			case o.ran:
				return o.err, nil
			case o.err != nil && !s.interrupted(o.err):
				return nil, o.err
			}
		case <-ctx.Done():
		}
	}
	return nil, l.Expired(ctx)
}

func (l *Link) lend(ctx context.Context, s *Session, f func(*amqp.Channel) error) (o loan) {
	ch, err := s.openTaken(lent)
	if err != nil {
		return loan{err: err}
	}
	o.err = closeAfter(ch, func(ch *amqp.Channel) (err error) {
		if o.ran = ctx.Err() == nil; o.ran {
			// Logged even if the caller gets it, since a second panic has another stack.
			o.crash = l.conn.protect("the function given to WithChannel", func() { err = f(ch) })
		}
		return err
	})
	return o
}
