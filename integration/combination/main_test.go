// Package combination_test draws combinations of options, verdicts and faults
// from a seed, and runs each against the embedded broker on virtual time. Every
// run is held to these rules:
//
//  1. Every message ends acked, parked or still queued (loss_test.go).
//  2. One key never runs twice at once (key_test.go).
//  3. Work progresses, or Status says why not (progress_test.go).
//  4. A shared pool runs no more handlers than it has workers, and loses none (pool_test.go).
//  5. Members end up with even shares of a partitioned queue (partition_test.go).
//  6. No scheduled message runs early (schedule_test.go).
//  7. A process that starts during an operator's pause runs no handler (operator_test.go).
//  8. A publisher with a Transport stores each message once, and in order (native_producer_test.go).
//  9. What a filter leaves out reaches no handler, and the position passes it (filter_test.go).
//  10. Lag counts all unsettled messages that a reader holds, and ends at 0 (lag_test.go).
//
// To cover a new feature, add an entry to the table in options_test.go,
// verdicts_test.go or faults_test.go.
//
//	go test ./integration/combination                          # the fixed seeds
//	go test ./integration/combination -seed 5000 -seeds 2000   # others
//	go test ./integration/combination -seed 17 -history        # one, with all that happened
//	go test ./integration/combination -seed 17 -without batch,alarm
//	go test ./integration/combination -seeds 2000 -with stream,key
//
// A seed fixes the plan, but not the order in which goroutines run. Add -count
// to repeat a failure that depends on that.
package combination_test

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
)

var (
	firstSeed   = flag.Uint64("seed", 0, "run this seed, or with -seeds start at it")
	seedCount   = flag.Uint64("seeds", 0, "run this many seeds")
	with        = flag.String("with", "", "draw these options, verdicts and faults wherever they apply, separated by commas")
	without     = flag.String("without", "", "never draw these")
	fullHistory = flag.Bool("history", false, "print all that happened in a run, not only the end of a failed one")
)

const (
	defaultSeeds = 550

	// realTimeLimit is for a run that spins, which stops the virtual clock.
	realTimeLimit = time.Minute
)

func TestCombinations(t *testing.T) {
	first, count := max(*firstSeed, 1), *seedCount
	switch {
	case count > 0:
	case *firstSeed > 0:
		count = 1
	case testing.Short():
		count = defaultSeeds / 8
	default:
		count = defaultSeeds
	}
	force, omit := namesIn(t, *with), namesIn(t, *without)
	for seed := first; seed < first+count; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { runPlan(t, drawPlan(seed, force, omit)) })
	}
}

func namesIn(t *testing.T, list string) []string {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range names {
		if !slices.Contains(entryNames(), name) {
			t.Fatalf("%q is no option, verdict or fault; use %s", name, strings.Join(entryNames(), ", "))
		}
	}
	return names
}

func runPlan(t *testing.T, p *plan) {
	watchdog := time.AfterFunc(realTimeLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("the virtual clock has stopped: a goroutine spins, or waits for a mutex\n%v", p))
	})
	defer watchdog.Stop()

	h := new(history)
	defer func() {
		if r := recover(); r != nil { // synctest panics if goroutines are left behind
			h.failures = append(h.failures, fmt.Sprint(r))
		}
		if len(h.failures) > 0 {
			t.Errorf("%s\n%v\n%s", strings.Join(h.failures, "\n"), p, h.text(*fullHistory))
		} else if *fullHistory || t.Failed() {
			t.Logf("\n%v\n%s", p, h.text(*fullHistory))
		}
	}()
	bubble.Test(t, func(t *testing.T) {
		w := newWorld(t, p, h)
		defer w.close()
		w.play()
		w.checkNothingLost()
		w.checkParkedForCause()
		w.checkNoFalseLoss()
		w.checkNoRetryEarly()
		w.checkKeys()
		w.checkStoredOnce()
		w.checkPoolWhole()
	})
}

// An entry that no fixed seed draws tests nothing.
func TestTheFixedSeedsDrawEveryEntry(t *testing.T) {
	drawn := map[string]int{}
	for seed := range uint64(defaultSeeds) {
		for name := range drawPlan(seed+1, nil, nil).drawn {
			drawn[name]++
		}
	}
	for _, name := range entryNames() {
		if drawn[name] < 3 {
			t.Errorf("%s is in %d plans; raise its chance", name, drawn[name])
		}
	}
}
