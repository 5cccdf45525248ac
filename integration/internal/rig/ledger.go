package rig

import (
	"fmt"
	"slices"
	"sync"
	"testing"
)

// Ledger compares the IDs that were sent with those that were handled, in whichever order they
// are recorded. The zero value is ready to use, and safe from many goroutines.
type Ledger struct {
	mu      sync.Mutex
	entries map[string]entry
	missing int
}

type entry struct {
	sent    bool
	handled int
}

func (e entry) lost() bool { return e.sent && e.handled == 0 }

// Sent records messages that must arrive.
func (l *Ledger) Sent(ids ...string) {
	for _, id := range ids {
		l.update(id, func(e *entry) { e.sent = true })
	}
}

// Handled records one arrival, and returns how often this ID has now arrived.
func (l *Ledger) Handled(id string) int {
	return l.update(id, func(e *entry) { e.handled++ }).handled
}

// Times returns how often an ID was handled.
func (l *Ledger) Times(id string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[id].handled
}

// Distinct returns how many different IDs were handled: the progress so far.
func (l *Ledger) Distinct() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries) - l.missing
}

// Lost returns the IDs that were sent and not handled, sorted.
func (l *Ledger) Lost() []string { return l.ids(entry.lost) }

// Duplicates returns the IDs that were handled more than once, sorted.
func (l *Ledger) Duplicates() []string {
	return l.ids(func(e entry) bool { return e.handled > 1 })
}

// Wait returns once everything sent has been handled. It fails the test when no
// new ID has arrived for Timeout.
func (l *Ledger) Wait(t testing.TB) {
	t.Helper()
	for !l.complete() {
		before := l.Distinct()
		if !poll(func() bool { return l.complete() || l.Distinct() > before }) {
			lost := l.Lost()
			t.Fatalf("no progress for %v: %v; the first lost are %q", Timeout, l, lost[:min(len(lost), 10)])
		}
	}
}

// String gives the totals.
func (l *Ledger) String() string {
	sent := l.ids(func(e entry) bool { return e.sent })
	return fmt.Sprintf("%d sent, %d lost, %d duplicated", len(sent), len(l.Lost()), len(l.Duplicates()))
}

func (l *Ledger) complete() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.missing == 0
}

func (l *Ledger) update(id string, change func(*entry)) entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = map[string]entry{}
	}
	e := l.entries[id]
	if e.lost() {
		l.missing--
	}
	change(&e)
	if e.lost() {
		l.missing++
	}
	l.entries[id] = e
	return e
}

func (l *Ledger) ids(match func(entry) bool) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var ids []string
	for id, e := range l.entries {
		if match(e) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
