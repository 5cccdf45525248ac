package link

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A call that a node has passed to a leader which has just died, or been cut off,
// waits there for 7 to 60 s, while a new call is answered as soon as there is a
// new leader. That is likely right after a reconnect.
const (
	// Patience is how long such a call gets before another is made.
	Patience = 2 * time.Second

	// MaxTries bounds the calls that wait at once. It outlasts the broker's timeouts.
	MaxTries = 32

	// election is how long the other nodes get to replace a lost one's leaders. It
	// spares publishes, which cannot be made again without repeating messages.
	election = time.Second
)

// While returns s for a user whose calls to Insist are to end with ctx.
func (s *Session) While(ctx context.Context) *Session {
	view := *s
	view.wanted = ctx
	return &view
}

// Insist is With for an f that may run several times at once, and after Insist has
// returned. After a reconnect, it runs f again for as long as no run has ended,
// and returns the first result.
func (s *Session) Insist(f func(*amqp.Channel) error) error {
	if s.onSlow == nil {
		return s.With(f)
	}
	results := make(chan error, MaxTries)
	for range MaxTries {
		go func() { results <- s.With(f) }()
		select {
		case err := <-results:
			return err
		case <-s.wanted.Done():
			return s.wanted.Err()
		case <-time.After(Patience):
			s.onSlow()
		}
	}
	return <-results
}
