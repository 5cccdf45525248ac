package link

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A node forwards some calls to a leader. If that leader has just died or been cut
// off, the call waits for 7 to 60 s. A new call is answered as soon as there is a new
// leader. So slow calls are repeated, on any Session: its own node may be healthy.
const (
	// SlowCallTimeout is how long to wait for such a call before making another.
	SlowCallTimeout = 2 * time.Second

	// maxTries bounds the calls that wait at once. Making them all takes longer than the broker's timeouts.
	maxTries = 32

	// tieInterval is how far apart the answers come when a new leader serves the waiting calls.
	tieInterval = 200 * time.Millisecond

	// electionWait gives the other nodes time to replace a lost node's leaders. It
	// protects publishes, which cannot be repeated without making duplicates.
	electionWait = time.Second
)

// WithContext returns a copy of s on which WithRetry and Race return when ctx ends.
func (s *Session) WithContext(ctx context.Context) *Session {
	view := *s
	view.ctx = ctx
	return &view
}

// Reconnected reports whether s follows a Session that was lost.
func (s *Session) Reconnected() bool { return s.reconnected }

// WithRetry is With, but repeats a slow call as Race does. So f may run several times
// at once, and after WithRetry has returned.
func (s *Session) WithRetry(f func(*amqp.Channel) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	_, err := Race(s, func() (struct{}, error) { return struct{}{}, s.with(ctx, f) }, func(struct{}) {})
	return err
}

// ErrSkipped is returned by a try in a Race that cannot run. The first try must not return it.
var ErrSkipped = errors.New("skipped")

// A tryResult is the result of one try in a Race.
type tryResult[T any] struct {
	number int
	value  T
	err    error
}

// Race calls try, and starts another try after each SlowCallTimeout until one ends.
// It returns the first result. If several tries end within tieInterval, it picks the oldest, which
// the broker most likely served first. The values of the other successful tries go to discard.
func Race[T any](s *Session, try func() (T, error), discard func(T)) (T, error) {
	results, returned := make(chan tryResult[T]), make(chan struct{})
	defer close(returned)
	drop := func(r tryResult[T]) {
		if r.err == nil {
			discard(r.value)
		}
	}
	var best *tryResult[T]
	for tries, next := 0, time.After(0); best == nil || best.number > 0; {
		select {
		case <-next:
			if best != nil {
				return best.value, best.err
			}
			if tries > 0 {
				s.onSlow()
			}
			go func(r tryResult[T]) {
				if r.value, r.err = try(); errors.Is(r.err, ErrSkipped) {
					return
				}
				select {
				case results <- r:
				case <-returned:
					drop(r)
				}
			}(tryResult[T]{number: tries})
			if tries++; tries < maxTries {
				next = time.After(SlowCallTimeout)
			}
		case r := <-results:
			if best == nil {
				best, next = &r, time.After(tieInterval)
				continue
			}
			if r.number < best.number {
				*best, r = r, *best
			}
			go drop(r)
		case <-s.ctx.Done():
			if best != nil {
				go drop(*best)
			}
			var none T
			return none, s.ctx.Err()
		}
	}
	return best.value, best.err
}
