package ackqtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/service"
)

// stoppedClockAfter is the real time after which a run whose clock stands still is reported.
const stoppedClockAfter = 10 * time.Second

var errGoroutinesLeft = errors.New("a goroutine was still blocked after the service had stopped; have handlers and jobs " +
	"return when their contexts end, and close what setup opens when its context ends")

// onVirtualTime does one run in a bubble of testing/synctest.
func (sim Simulation) onVirtualTime(t *testing.T, setup func(context.Context, *service.Service) error, inputs []Input) (report Report, err error) {
	t.Helper()
	r := &run{Simulation: sim}
	defer watchClock(os.Stderr, t.Name(), &r.steps, stoppedClockAfter)()
	defer func() {
		// The bubble's panic would end all tests, and hide the error that says what hangs.
		p := recover()
		if e, ok := p.(error); ok && strings.HasPrefix(e.Error(), "deadlock: ") {
			r.mu.Lock() // unlike a return, the panic does not show the race detector that the bubble has ended
			defer r.mu.Unlock()
			report, err = r.report, errors.Join(r.err, errGoroutinesLeft)
		} else if p != nil {
			panic(p)
		}
	}()
	bubble.Test(t, func(*testing.T) { r.do(t.Output(), setup, inputs) })
	return r.report, r.err
}

// watchClock writes to w, once, if steps stays the same for a period of real time. Nothing can
// end such a run, and the test's log is lost if the test times out.
func watchClock(w io.Writer, test string, steps *atomic.Int64, period time.Duration) (stop func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for before := int64(-1); before != steps.Load(); {
			before = steps.Load()
			select {
			case <-done:
				return
			case <-time.After(period):
			}
		}
		_, _ = fmt.Fprintf(w, "ackqtest: in %s, virtual time has stood still for %v. It cannot move while a goroutine waits for a socket, a mutex, "+
			"or a channel that was made outside the run. Use a fake, or test in real time with ackqtest.NewBroker.\n", test, period)
	})
	return func() { close(done); watcher.Wait() }
}
