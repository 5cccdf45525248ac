package soak_test

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"
)

// judge prints each column's growth, and returns those that have grown by more than their tolerance. Growth is the lowest
// of the last few samples minus the highest of the first few, so that what is only in use for a moment does not count.
func judge(out io.Writer, samples []sample, heapSlack int64) (grown []string) {
	few := max(2, len(samples)/6)
	early, late := samples[:few], samples[len(samples)-few:]
	rounds := late[0].round - early[few-1].round
	allowed := func(c column) int64 {
		if c == ownBytes || c == ownObjects {
			return heapSlack * columns[c].tolerance
		}
		return columns[c].tolerance
	}
	printRow(out, "growth", strconv.Itoa(rounds), func(c column) string {
		high, low := int64(unknown), int64(math.MaxInt64)
		for i := range few {
			high, low = max(high, early[i].values[c]), min(low, late[i].values[c])
		}
		if high == unknown {
			return "-"
		} else if low-high > allowed(c) {
			grown = append(grown, fmt.Sprintf("%s grew from %d to %d in %d rounds, and may grow by %d", columns[c].name, high, low, rounds, allowed(c)))
		}
		return fmt.Sprintf("%+d", low-high)
	})
	printRow(out, "allowed", "", func(c column) string { return strconv.FormatInt(allowed(c), 10) })
	return grown
}

func TestThirtyMinutesShowOneObjectInEachRound(t *testing.T) {
	plan, err := newSchedule(30*time.Minute, defaultPace)
	must(t, err)
	for _, c := range []column{goroutines, sockets, ownObjects, connections, streamConnections, channels, consumers, queues, exchanges, bindings} {
		leak, spike := make([]sample, plan.samples), make([]sample, plan.samples)
		for i := range leak {
			leak[i].round = plan.warmUp + i*plan.roundsPerSample
			leak[i].values[c] = int64(leak[i].round)
		}
		if grown := judge(io.Discard, leak, plan.heapSlack); len(grown) != 1 || !strings.HasPrefix(grown[0], columns[c].name) {
			t.Errorf("a leak of %s gives %q", columns[c].name, grown)
		}
		spike[len(spike)-1].values[c] = 1000
		if grown := judge(io.Discard, spike, plan.heapSlack); len(grown) > 0 {
			t.Errorf("one high sample gives %q", grown)
		}
	}
}
