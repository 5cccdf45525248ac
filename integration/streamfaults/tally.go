package main

import (
	"fmt"
	"log"
	"sync"
)

// shownViolations is how many of each kind are logged.
const shownViolations = 5

// violations counts what must not happen, by kind.
type violations struct {
	mu     sync.Mutex
	counts map[string]int
}

func (v *violations) add(kind, format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.counts[kind]++; v.counts[kind] <= shownViolations {
		log.Printf("VIOLATION: %s: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (v *violations) err() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.counts) == 0 {
		return nil
	}
	return fmt.Errorf("violations: %v", v.counts)
}

// A tally records the messages that have arrived in one place.
type tally struct {
	name       string
	violations *violations

	mu      sync.Mutex
	seen    map[id]struct{}
	latest  map[string]int // by what must be in order, the highest number
	repeats int
}

func newTally(name string, v *violations) *tally {
	return &tally{name: name, violations: v, seen: map[id]struct{}{}, latest: map[string]int{}}
}

// record reports whether m is new. New messages with the same order must have rising numbers.
func (t *tally) record(m id, order string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, seen := t.seen[m]; seen {
		t.repeats++
		return false
	}
	if m.number < t.latest[order] {
		t.violations.add("out of order", "%s: %+v came after number %d", t.name, m, t.latest[order])
	}
	t.seen[m], t.latest[order] = struct{}{}, max(m.number, t.latest[order])
	return true
}

// audit reports each wanted message that is confirmed and has not arrived, as a violation of this kind. It logs the totals.
func (t *tally) audit(kind string, sources []*source, wants func(id) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	missing := 0
	for _, s := range sources {
		for m := (id{s.index, 1}); m.number <= int(s.confirmed.Load()); m.number++ {
			if _, seen := t.seen[m]; !seen && wants(m) {
				missing++
				t.violations.add(kind, "%s: number %d of %s", t.name, m.number, s.meter.name)
			}
		}
	}
	log.Printf("%s: %d messages, %d %s, %d twice", t.name, len(t.seen), missing, kind, t.repeats)
}
