package link

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A crash is a panic or a runtime.Goexit in the user's code.
type crash struct {
	value any // nil for Goexit
	stack string
}

// catch runs f, and returns its crash, if any. f gets a goroutine of its own,
// since nothing can stop a Goexit.
func catch(f func()) *crash {
	ended := make(chan *crash)
	go func() {
		returned := false
		defer func() {
			if returned {
				ended <- nil
			} else {
				ended <- &crash{recover(), string(debug.Stack())}
			}
		}()
		f()
		returned = true
	}()
	return <-ended
}

func (c *crash) Error() string {
	if c.value == nil {
		return "runtime.Goexit was called"
	}
	return fmt.Sprint("panic: ", c.value)
}

// repeat ends the calling goroutine in the same way.
func (c *crash) repeat() {
	if c.value == nil {
		runtime.Goexit()
	}
	panic(c.value)
}

// protect runs the user's code for a goroutine that must go on, and logs a crash.
func (c *Conn) protect(name string, f func()) *crash {
	failure := catch(f)
	if failure != nil {
		c.Log.Error(name+" did not return", "error", failure.Error(), "stack", failure.stack)
	}
	return failure
}

// A userBackOff is Dialer.BackOff. Where that crashes, it answers backoff.Stop.
type userBackOff struct {
	conn   *Conn
	pauses backoff.BackOff
}

func (b *userBackOff) call(f func()) {
	_ = b.conn.protect("Dialer.BackOff", func() {
		if b.pauses == nil {
			b.pauses = b.conn.cfg.BackOff()
		}
		f()
	})
}

func (b *userBackOff) Reset() { b.call(func() { b.pauses.Reset() }) }

func (b *userBackOff) NextBackOff() time.Duration {
	next := backoff.Stop
	b.call(func() { next = b.pauses.NextBackOff() })
	return next
}
