package consumer

import (
	"errors"
	"time"
)

// A call that reaches a node just as a queue's leader dies can wait 7 s on the
// dead one, where a new call is answered at once. So a step of resubscribing gets
// this long, and then one more try, which has no limit.
const firstTry = 2 * time.Second

var errSlow = errors.New("the broker is slow to answer")

// hasten returns what step does, or errSlow after limit, where 0 is none. A step
// that was given up on is followed by cleanUp, once it does return.
func hasten[T any](limit time.Duration, step func() (T, error), cleanUp func()) (T, error) {
	if limit == 0 {
		return step()
	}
	var value, zero T
	result := make(chan error, 1)
	go func() {
		var err error
		value, err = step()
		result <- err
	}()
	select {
	case err := <-result:
		return value, err
	case <-time.After(limit):
		go func() { <-result; cleanUp() }()
		return zero, errSlow
	}
}
