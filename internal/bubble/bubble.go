// Package bubble runs tests on virtual time without crashing the race detector.
//
// In Go 1.26 the timers of a synctest bubble share one context of the race
// detector, and a timer that is already due runs on the thread that reads it.
// Two at once corrupt the context (https://go.dev/issue/78156). amqp091-go's
// heartbeats are enough for that, so the cure is to run one thread at a time.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// Test is synctest.Test. With the race detector, the process uses one
// processor until it returns.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if raceDetector {
		defer useOneProcessor()()
	}
	synctest.Test(t, f) //nolint:forbidigo // the one place that may
}

// limit is shared, since tests can run in parallel and GOMAXPROCS is the process's.
var limit struct {
	sync.Mutex
	tests  int
	before int // GOMAXPROCS before the first of the tests
}

func useOneProcessor() (restore func()) {
	limit.Lock()
	defer limit.Unlock()
	if limit.tests++; limit.tests == 1 {
		limit.before = runtime.GOMAXPROCS(1)
	}
	return func() {
		limit.Lock()
		defer limit.Unlock()
		if limit.tests--; limit.tests == 0 {
			runtime.GOMAXPROCS(limit.before)
		}
	}
}
