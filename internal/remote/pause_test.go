package remote

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ackq/ackq/internal/topology"
)

// A fakeBroker has the two exchanges. before runs ahead of each call, as another client would.
type fakeBroker struct {
	names  topology.Control
	has    map[string]bool
	misses int
	before func()
}

func (b *fakeBroker) exists(exchange string) (bool, error) {
	if b.before(); !b.has[exchange] {
		b.misses++
	}
	return b.has[exchange], nil
}

func (b *fakeBroker) setRunning(exists bool) error {
	b.before()
	b.has[b.names.Running] = exists
	return nil
}

func (b *fakeBroker) declareRunning() error { return b.setRunning(true) }
func (b *fakeBroker) deleteRunning() error  { return b.setRunning(false) }

// The steps of an operator, and whole looks by a second watch, come between any two calls of the first.
func TestNoOrderOfStepsHidesAChange(t *testing.T) {
	names := topology.ControlOf("q")
	for seed := range uint64(20_000) {
		random := rand.New(rand.NewPCG(seed, 0))
		has, wantPaused := map[string]bool{}, false
		var steps []func()
		for range 1 + random.IntN(3) {
			if wantPaused = random.IntN(3) > 0; wantPaused {
				steps = append(steps, func() { has[names.Paused] = true }, func() { has[names.Running] = false })
			} else {
				steps = append(steps, func() { has[names.Paused] = false })
			}
		}
		operator := func() {
			for len(steps) > 0 && random.IntN(4) == 0 {
				steps[0]()
				steps = slices.Delete(steps, 0, 1)
			}
		}
		first, second := &pauseWatch{names: names}, &pauseWatch{names: names}
		inner := &fakeBroker{names: names, has: has, before: operator}
		outer := &fakeBroker{names: names, has: has, before: func() {
			if operator(); random.IntN(2) == 0 {
				_, _ = second.look(inner)
			}
		}}
		for len(steps) > 0 {
			_, _ = first.look(outer)
		}

		still := &fakeBroker{names: names, has: has, before: func() {}}
		for round := range 4 {
			still.misses = 0
			for _, w := range []*pauseWatch{first, second} {
				if paused, _ := w.look(still); paused != wantPaused {
					t.Fatalf("seed %d: look %d says paused is %v", seed, round, paused)
				}
			}
		}
		if still.misses > 0 {
			t.Fatalf("seed %d: the broker goes on logging", seed)
		}
	}
}
