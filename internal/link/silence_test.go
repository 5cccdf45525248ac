package link

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
)

func TestSilenceWatch(t *testing.T) {
	const limit = 20 * time.Second
	for name, c := range map[string]struct {
		limit                   time.Duration
		answered, frames, alarm bool
		reported, failed        bool
	}{
		"nothing arrives":       {limit: limit, reported: true, failed: true},
		"no heartbeats":         {reported: true},
		"the channel is open":   {limit: limit, answered: true},
		"other frames arrive":   {limit: limit, frames: true},
		"an alarm has begun it": {limit: limit, alarm: true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var received atomic.Uint64
				var failed atomic.Bool
				w := &silenceWatch{
					received: received.Load, limit: c.limit,
					blocked: func() bool { return c.alarm },
					fail:    func(err error) { failed.Store(errors.Is(err, errSilent)) },
				}
				w.begin()() // an earlier channel, and the quiet time after it, do not count
				time.Sleep(time.Hour)
				if end := w.begin(); c.answered {
					end()
				} else {
					defer end()
				}
				for waited := time.Second; waited <= limit+time.Second; waited += time.Second {
					if time.Sleep(time.Second); c.frames {
						received.Add(1)
					}
					if got, want := w.err() != nil, c.reported && waited >= SlowCallTimeout; got != want {
						t.Fatalf("after %v the error is %v", waited, w.err())
					}
					if waited < limit && failed.Load() {
						t.Fatalf("it ended the connection after %v", waited)
					}
				}
				if failed.Load() != c.failed {
					t.Errorf("ended the connection: %v", failed.Load())
				}
			})
		})
	}
}
