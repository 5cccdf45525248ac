package link

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
)

func TestRace(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		ends   []time.Duration // of each run, from the start; the last is for all later ones
		cancel time.Duration
		want   int // -1 is the context's error
		runs   int
	}{
		"a prompt answer":             {ends: []time.Duration{ms}, want: 0, runs: 1},
		"the first hangs":             {ends: []time.Duration{time.Minute, 2001 * ms}, want: 1, runs: 2},
		"the oldest of those at once": {ends: []time.Duration{time.Minute, 7010 * ms, 7020 * ms, 7000 * ms}, want: 1, runs: 4},
		"tries are bounded":           {ends: []time.Duration{time.Hour, 2 * time.Hour}, want: 0, runs: maxTries},
		"no longer wanted":            {ends: []time.Duration{time.Minute}, cancel: 3000 * ms, want: -1, runs: 2},
		"no longer wanted, too late":  {ends: []time.Duration{time.Minute, 2500 * ms}, cancel: 2501 * ms, want: -1, runs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if c.cancel > 0 {
					time.AfterFunc(c.cancel, cancel)
				}
				var mu sync.Mutex
				var runs int
				var discarded []int
				began := time.Now()
				got, err := Race(&Session{onSlow: func() {}, ctx: ctx}, func() (int, error) {
					mu.Lock()
					n := runs
					runs++
					mu.Unlock()
					time.Sleep(c.ends[min(n, len(c.ends)-1)] - time.Since(began))
					return n, nil
				}, func(n int) {
					mu.Lock()
					defer mu.Unlock()
					discarded = append(discarded, n)
				})
				if err != nil {
					got = -1
				}
				time.Sleep(3 * time.Hour)
				mu.Lock()
				defer mu.Unlock()
				if got != c.want || runs != c.runs {
					t.Errorf("got run %d of %d, want %d of %d", got, runs, c.want, c.runs)
				}
				for n := range runs {
					if slices.Contains(discarded, n) == (n == got) {
						t.Errorf("discarded %v, want all but %d", discarded, got)
					}
				}
			})
		})
	}
}
