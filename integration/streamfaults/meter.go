package main

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"text/tabwriter"
	"time"
)

// An activity is what a meter measures.
type activity string

const (
	sending   activity = "Send"
	numbering activity = "SendSequence"
	grouped   activity = "group"
	filtering activity = "filter"
	smallSend activity = "small-Send"
	smallRead activity = "small-reader"
)

var activities = []activity{sending, numbering, grouped, filtering, smallSend, smallRead}

// A meter follows the progress of one publisher, or of one sink in one partition.
type meter struct {
	name     string
	route    *route
	activity activity

	mu      sync.Mutex
	lastAt  time.Time // of the latest progress
	newest  time.Time // when the newest message so far was sent
	longest time.Duration
}

func (m *meter) note(sentAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.longest, m.lastAt = max(m.longest, now.Sub(m.lastAt)), now; sentAt.After(m.newest) {
		m.newest = sentAt
	}
}

// reached reports whether a message has come through that was sent after t.
func (m *meter) reached(t time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.newest.After(t)
}

// takePause returns the longest time with no progress since the last call.
func (m *meter) takePause() (longest time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	longest, m.longest = m.longest, 0
	return longest
}

// A cell is one activity on one route.
type cell struct {
	route    string
	activity activity
}

// A pauseTable has the longest pause of each activity in each fault.
type pauseTable struct {
	byRoute, byKind map[string]map[activity][]time.Duration
}

func (t *pauseTable) add(kind string, pauses map[cell]time.Duration) {
	if t.byKind == nil {
		t.byRoute, t.byKind = map[string]map[activity][]time.Duration{}, map[string]map[activity][]time.Duration{}
	}
	put := func(rows map[string]map[activity][]time.Duration, row string, a activity, d time.Duration) {
		if rows[row] == nil {
			rows[row] = map[activity][]time.Duration{}
		}
		rows[row][a] = append(rows[row][a], d)
	}
	lines := map[string]string{}
	for _, c := range slices.SortedFunc(maps.Keys(pauses), func(a, b cell) int { return cmp.Compare(a.activity, b.activity) }) {
		put(t.byRoute, c.route, c.activity, pauses[c])
		put(t.byKind, kind, c.activity, pauses[c])
		lines[c.route] += fmt.Sprintf(" %s %.1f", c.activity, pauses[c].Seconds())
	}
	for _, route := range slices.Sorted(maps.Keys(lines)) {
		log.Printf("  pauses, %-12s%s", route+":", lines[route])
	}
}

func (t *pauseTable) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(table, "pause in seconds, median / worst")
	for _, a := range activities {
		_, _ = fmt.Fprint(table, "\t", a)
	}
	for _, rows := range []map[string]map[activity][]time.Duration{t.byRoute, t.byKind} {
		for _, row := range slices.Sorted(maps.Keys(rows)) {
			_, _ = fmt.Fprint(table, "\n", row)
			for _, a := range activities {
				sorted := slices.Sorted(slices.Values(rows[row][a]))
				_, _ = fmt.Fprintf(table, "\t%.1f / %.1f", sorted[len(sorted)/2].Seconds(), sorted[len(sorted)-1].Seconds())
			}
		}
	}
	_, _ = fmt.Fprintln(table)
	_ = table.Flush()
}
