package main

import (
	"fmt"
	"testing"

	"github.com/ackq/ackq/integration/campaign/roles"
	"github.com/ackq/ackq/integration/campaign/work"
)

func TestAPlanHasEachFaultOnceInARound(t *testing.T) {
	steps, times := plan(1, faults, 3*len(faults), 4), map[string]int{}
	for _, s := range steps {
		for _, f := range s {
			if times[f.name]++; len(s) > 4 || f.part == everything && len(s) > 1 {
				t.Errorf("%v is one step", s)
			}
		}
	}
	for _, f := range faults {
		if times[f.name] != 3 {
			t.Errorf("%s comes %d times", f.name, times[f.name])
		}
	}
	if again := plan(1, faults, 3*len(faults), 4); fmt.Sprint(again) != fmt.Sprint(steps) {
		t.Error("one seed gives two plans")
	}
}

func TestGrowthIsReported(t *testing.T) {
	usage := func(goroutines, sockets, mib int) work.Usage {
		return work.Usage{Goroutines: goroutines, Sockets: sockets, Heap: mib << 20}
	}
	for after, want := range map[work.Usage]bool{usage(110, 3, 5): false, usage(140, 3, 4): true, usage(100, 6, 4): true, usage(100, 3, 13): true} {
		if grew(roles.Publisher, usage(100, 3, 4), after) != want {
			t.Errorf("%v has grown: want %v", after, want)
		}
	}
}
