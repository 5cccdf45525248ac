package link

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A call that a node has passed to a leader which has just died, or been cut off,
// waits there for 7 to 60 s, while a new call is answered as soon as there is a
// new leader. That is likely right after a reconnect.
const (
	// Patience is how long such a call gets before another is made.
	Patience = 2 * time.Second

	// maxTries bounds the calls that wait at once. It outlasts the broker's timeouts.
	maxTries = 32

	// together is how far apart the answers come when a new leader serves the calls that waited.
	together = 200 * time.Millisecond

	// election is how long the other nodes get to replace a lost one's leaders. It
	// spares publishes, which cannot be made again without repeating messages.
	election = time.Second
)

// While returns s for a user whose calls to Insist and Race are to end with ctx.
func (s *Session) While(ctx context.Context) *Session {
	view := *s
	view.wanted = ctx
	return &view
}

// Renewed reports whether s follows a Session that was lost.
func (s *Session) Renewed() bool { return s.onSlow != nil }

// Insist is With for an f that may run several times at once, and after Insist has returned.
func (s *Session) Insist(f func(*amqp.Channel) error) error {
	if !s.Renewed() {
		return s.With(f)
	}
	racing, end := context.WithCancel(context.Background())
	defer end()
	_, err := Race(s, func() (struct{}, error) { return struct{}{}, s.with(racing, f) }, func(struct{}) {})
	return err
}

// ErrSkipped is returned by a try in a Race, other than the first, that has no way to run.
var ErrSkipped = errors.New("skipped")

// A run is one try in a Race.
type run[T any] struct {
	number int
	value  T
	err    error
}

// Race runs try on a Renewed Session, and again for as long as no run has ended. It
// returns the first result: of runs that end together, the oldest's, which the
// broker has most likely served first. Any other that succeeds goes to discard.
func Race[T any](s *Session, try func() (T, error), discard func(T)) (T, error) {
	ended, over := make(chan run[T]), make(chan struct{})
	defer close(over)
	drop := func(r run[T]) {
		if r.err == nil {
			discard(r.value)
		}
	}
	var best *run[T]
	for runs, next := 0, time.After(0); best == nil || best.number > 0; {
		select {
		case <-next:
			if best != nil {
				return best.value, best.err
			}
			if runs > 0 {
				s.onSlow()
			}
			go func(r run[T]) {
				if r.value, r.err = try(); errors.Is(r.err, ErrSkipped) {
					return
				}
				select {
				case ended <- r:
				case <-over:
					drop(r)
				}
			}(run[T]{number: runs})
			if runs++; runs < maxTries {
				next = time.After(Patience)
			}
		case r := <-ended:
			if best == nil {
				best, next = &r, time.After(together)
				continue
			}
			if r.number < best.number {
				*best, r = r, *best
			}
			go drop(r)
		case <-s.wanted.Done():
			if best != nil {
				go drop(*best)
			}
			var none T
			return none, s.wanted.Err()
		}
	}
	return best.value, best.err
}
