package window

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const ms = time.Millisecond

// A load is a consumer's circumstances.
type load struct {
	workers       int
	service, trip time.Duration
	size          int
}

// A sim is a consumer with an endless backlog, message by message. Each ack
// brings a new delivery a round trip later; service times vary by half.
type sim struct {
	Controller
	rand    *rand.Rand
	now     time.Duration
	coming  []time.Duration // arrival times, in order
	running []time.Duration // end times
	waiting int
	resizes int
}

func newSim(workers int) *sim {
	return &sim{Controller: NewController(Limits{Min: 1, Max: defaultMax}, workers, workers), rand: rand.New(rand.NewPCG(1, 2))}
}

// run simulates d, and returns the share of it that the workers were busy.
func (s *sim) run(l load, d time.Duration) float64 {
	const period = 250 * ms
	var busy time.Duration
	for end := s.now + d; s.now < end; {
		o := Observation{Elapsed: period, Workers: l.workers, RoundTrip: l.trip}
		for look := s.now + period; s.now < look; {
			for s.waiting+len(s.running)+len(s.coming) < s.Window() {
				s.coming = append(s.coming, s.now+l.trip+2*ms) // acks wait to be merged
			}
			for len(s.coming) > 0 && s.coming[0] <= s.now {
				s.coming, s.waiting, o.Size = s.coming[1:], s.waiting+1, l.size
			}
			for ; s.waiting > 0 && len(s.running) < l.workers; s.waiting-- {
				s.running = append(s.running, s.now+time.Duration(float64(l.service)*(0.5+s.rand.Float64())))
			}
			next := slices.Min(slices.Concat(s.running, s.coming[:min(len(s.coming), 1)], []time.Duration{look}))
			o.Busy += (next - s.now) * time.Duration(len(s.running))
			o.Starved = o.Starved || len(s.running) < l.workers
			before := len(s.running)
			s.now, s.running = next, slices.DeleteFunc(s.running, func(end time.Duration) bool { return end <= next })
			o.Finished += before - len(s.running)
		}
		busy += o.Busy
		was := s.Window()
		if s.Controller = s.Next(o); s.Window() != was {
			s.resizes++
		}
	}
	return busy.Seconds() / d.Seconds() / float64(l.workers)
}

func loads() (all []load) {
	for _, workers := range []int{1, 8, 32} {
		for _, service := range []time.Duration{ms, 10 * ms, 50 * ms, 200 * ms} {
			for _, trip := range []time.Duration{ms / 5, 20 * ms} {
				all = append(all, load{workers, service, trip, 256})
			}
		}
	}
	return all
}

func TestItKeepsWorkersBusyWithoutHoardingOrOscillating(t *testing.T) {
	for _, l := range loads() {
		t.Run(fmt.Sprint(l), func(t *testing.T) {
			s := newSim(l.workers)
			s.run(l, 3*time.Second)
			settled := s.resizes
			used := s.run(l, 10*time.Second)
			hoarded := time.Duration(s.Window()-l.workers) * l.service / time.Duration(l.workers)
			if used < 0.94 || hoarded > 250*ms || s.resizes > settled+1 {
				t.Errorf("window %d: workers %.0f%% busy, %v of work waiting, %d late resizes", s.Window(), 100*used, hoarded, s.resizes-settled)
			}
		})
	}
}

func TestItFollowsChanges(t *testing.T) {
	s := newSim(8)
	for _, step := range []struct {
		load
		least, most int
	}{
		{load{8, 50 * ms, ms, 256}, 9, 16},
		{load{8, ms, ms, 256}, 100, 300},
		{load{8, ms, 50 * ms, 256}, 600, 1200},
		{load{8, ms / 20, 20 * ms, 256}, 2000, 2000},
		{load{8, ms, 20 * ms, 1 << 20}, 32, 32},
		{load{8, ms, 20 * ms, 16 << 20}, 9, 9},
		{load{8, 5 * time.Second, ms, 256}, 8, 8},
	} {
		if s.run(step.load, 3*time.Second); s.Window() < step.least || s.Window() > step.most {
			t.Errorf("3 s into %v the window is %d, not %d to %d", step.load, s.Window(), step.least, step.most)
		}
	}
}

func TestASlowConsumerTakesNothingSpare(t *testing.T) {
	s := newSim(8)
	if s.run(load{8, 300 * ms, ms, 256}, time.Minute); s.resizes > 0 {
		t.Errorf("it resized %d times, to %d", s.resizes, s.Window())
	}
}

func TestAFarBrokerHoardsASecondAtMost(t *testing.T) {
	s := newSim(8)
	if s.run(load{8, 50 * ms, 3 * time.Second, 256}, time.Minute); s.Window() < 100 || s.Window() > 220 {
		t.Errorf("at 160 a second the window is %d", s.Window())
	}
}

func TestMessagesThatNeedNoWorkerGetRoom(t *testing.T) {
	c := NewController(Limits{Min: 1, Max: 50}, 1, 1)
	stuck := Observation{Elapsed: 250 * ms, Workers: 1, Starved: true, Held: 1}
	if c = c.Next(stuck); c.Window() != 1 {
		t.Errorf("one glimpse of a held message made it %d", c.Window())
	}
	for range 20 {
		stuck.Held = c.Window()
		c = c.Next(stuck)
	}
	if c.Window() != 50 {
		t.Errorf("with every message held it stopped at %d", c.Window())
	}
}

func TestIdleTimeChangesNothing(t *testing.T) {
	s := newSim(8)
	s.run(load{8, ms, ms, 256}, 3*time.Second)
	if c := s.Next(Observation{Elapsed: time.Hour, Workers: 8, Starved: true}); c.Window() != s.Window() {
		t.Errorf("it went from %d to %d", s.Window(), c.Window())
	}
}

func TestAJitteryRoundTripDoesNotMakeItFlap(t *testing.T) {
	s := newSim(1)
	for i := range 20 {
		s.run(load{1, 50 * ms, 900*time.Microsecond + time.Duration(i%2)*ms/2, 256}, 3*time.Second)
	}
	if s.resizes > 1 {
		t.Errorf("it resized %d times", s.resizes)
	}
}

func TestHoldingMoreDoesNotLiftTheLimitOnBytes(t *testing.T) {
	c := NewController(Limits{Min: 1, Max: defaultMax}, 1, 8)
	for range 20 {
		c = c.Next(Observation{Elapsed: 250 * ms, Workers: c.Window() + 1, Held: c.Window() / 2, Starved: true, Size: 4 << 20})
	}
	if c.Window() != 8 {
		t.Errorf("the window is %d messages of 4 MiB", c.Window())
	}
}
