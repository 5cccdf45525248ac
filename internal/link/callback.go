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

// propagate ends the calling goroutine in the same way.
func (c *crash) propagate() {
	if c.value == nil {
		runtime.Goexit()
	}
	panic(c.value)
}

// protect runs the user's code, and logs a crash. The calling goroutine survives the crash.
func (c *Conn) protect(name string, f func()) *crash {
	failure := catch(f)
	if failure != nil {
		c.Log.Error(name+" did not return", "error", failure.Error(), "stack", failure.stack)
	}
	return failure
}

// A safeBackOff wraps Dialer.BackOff. It returns backoff.Stop if that crashes.
type safeBackOff struct {
	conn    *Conn
	backOff backoff.BackOff
}

func (b *safeBackOff) call(f func()) {
	_ = b.conn.protect("Dialer.BackOff", func() {
		if b.backOff == nil {
			b.backOff = b.conn.cfg.BackOff()
		}
		f()
	})
}

func (b *safeBackOff) Reset() { b.call(func() { b.backOff.Reset() }) }

func (b *safeBackOff) NextBackOff() time.Duration {
	next := backoff.Stop
	b.call(func() { next = b.backOff.NextBackOff() })
	return next
}
