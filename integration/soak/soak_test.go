// Package soak_test checks that nothing grows with the age of a process. One Conn, pool,
// publisher, stream transport, console and consumer last for the whole test. Each round runs
// every scenario once: it makes things with new names, uses them, and removes them.
//
//	go test ./integration/soak                                # a few rounds
//	go test ./integration/soak -v -timeout 40m -duration 30m  # the soak
//
// A seed fixes the order, the options and the cuts, but not the order in which goroutines run.
// The broker's counts need rabbitmqctl, and the native scenario needs the stream plugin: see package rig.
package soak_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
)

var (
	duration = flag.Duration("duration", 0, "run for this long; 0 runs a few rounds with no pauses")
	seed     = flag.Uint64("seed", 1, "the seed of the rounds")
	pace     = flag.Duration("pace", defaultPace, "with -duration, the time from one round to the next")
	showLog  = flag.Bool("log", false, "print the log of ackq")
)

const (
	defaultPace = 18 * time.Second

	minSamples = 4
	maxSamples = 25 // each runs rabbitmqctl, which takes a second of CPU
	minWarmUp  = 1  // rounds
)

// A schedule is a number of rounds to warm up, and then samples with some rounds before each but the first.
type schedule struct {
	warmUp, samples, roundsPerSample int
	pace                             time.Duration

	// heapSlack multiplies the tolerances of ownHeap, for a run that has no time to wait for the console.
	heapSlack int64
}

// newSchedule spends at least a sixth of the time on the warm-up.
func newSchedule(duration, pace time.Duration) (schedule, error) {
	if duration == 0 {
		return schedule{warmUp: minWarmUp, samples: minSamples, roundsPerSample: 1, heapSlack: 8}, nil
	}
	const minRounds = minWarmUp + minSamples - 1
	if pace <= 0 || duration/pace < minRounds {
		return schedule{}, fmt.Errorf("-duration %v must hold at least %d rounds of a positive -pace, which is %v", duration, minRounds, pace)
	}
	rounds := int(duration / pace)
	measured := rounds - max(minWarmUp, rounds/6)
	each := (measured + maxSamples - 1) / maxSamples
	intervals := measured / each
	return schedule{warmUp: rounds - intervals*each, samples: intervals + 1, roundsPerSample: each, pace: pace, heapSlack: 1}, nil
}

func TestSoak(t *testing.T) {
	plan, err := newSchedule(*duration, *pace)
	if err != nil {
		t.Fatal(err)
	}
	defer func(old int) { runtime.MemProfileRate = old }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1 // every allocation, so that ownHeap is exact

	mq, err := rig.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(t, mq.Stop()) })
	w := newWorld(t, mq)
	// This prints as it goes, and t.Log would keep each line on the heap.
	fmt.Printf("soak: seed %d, %v\n", *seed, mq)

	start, random := time.Now(), rand.New(rand.NewPCG(*seed, 0))
	planned := 0
	play := func(rounds int) { // a slow machine plays fewer, and still ends on time
		planned += rounds
		end := start.Add(time.Duration(planned) * plan.pace)
		for first := true; first || w.rounds < planned && time.Now().Before(end); first = false {
			time.Sleep(time.Until(start.Add(time.Duration(w.rounds) * plan.pace)))
			if w.playRound(random); t.Failed() {
				t.FailNow()
			}
		}
		if plan.pace > 0 {
			w.awaitConsole()
		}
	}
	play(plan.warmUp)
	sitesBefore := ownHeap()
	samples := make([]sample, 0, plan.samples)
	printHeading(os.Stdout)
	for i := range plan.samples {
		if i > 0 {
			play(plan.roundsPerSample)
		}
		samples = append(samples, w.sample(time.Since(start)))
		samples[i].print(os.Stdout)
	}
	fmt.Printf("soak: %d rounds, %v\n", w.rounds, &w.totals)

	grown := judge(os.Stdout, samples, plan.heapSlack)
	for _, problem := range grown {
		t.Error(problem)
	}
	if len(grown) > 0 || testing.Verbose() {
		fmt.Printf("soak: the places whose live objects grew most:\n%s", ownHeap().grownSince(sitesBefore))
	}
	if len(grown) > 0 && w.vhost != "" {
		t.Logf("the broker has:\n%s", w.brokerNames())
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
