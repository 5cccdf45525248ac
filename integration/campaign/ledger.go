package main

import (
	"errors"
	"fmt"
	"sync"
)

// A message's number says what becomes of it.
const (
	flakyEvery  = 19  // fails twice, and then succeeds
	poisonEvery = 499 // always fails
)

// Each publisher has every idStep-th ID, from its first one on.
const firstPublishID, firstSendID, firstOrderID, idStep = 1, 2, 3, 4

func poison(id int) bool { return id%poisonEvery == 0 }
func flaky(id int) bool  { return id%flakyEvery == 0 }

func failsAsPlanned(id, attempt int) bool { return poison(id) || flaky(id) && attempt < 3 }

// A ledger records the outcome of every message. It trusts only a publisher's confirm, a
// handler's report just before its ack, and the contents of a dead-letter queue.
type ledger struct {
	mu      sync.Mutex
	entries []entry // by ID
	order   []int   // confirmed IDs, in the order of their confirms
	settled int     // all of order[:settled] are settled
	sums    totals
}

type entry struct {
	confirmed, done, dead bool
	span                  span // only in the partitioned workload
}

type totals struct{ confirmed, refused, dead, duplicates int }

func (l *ledger) update(id int, change func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.entries) <= id {
		l.entries = append(l.entries, entry{})
	}
	change(&l.entries[id])
}

func (l *ledger) confirmed(id int) {
	l.update(id, func(e *entry) {
		e.confirmed, l.order = true, append(l.order, id)
		l.sums.confirmed++
	})
}

func (l *ledger) refused(id int) { l.update(id, func(*entry) { l.sums.refused++ }) }

func (l *ledger) done(id int) {
	l.update(id, func(e *entry) {
		if e.done {
			l.sums.duplicates++
		}
		e.done = true
	})
}

func (l *ledger) dead(id int) {
	l.update(id, func(e *entry) {
		if e.dead {
			l.sums.duplicates++
		} else {
			l.sums.dead++
		}
		e.dead = true
	})
}

func (l *ledger) totals() totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sums
}

// settledUpTo reports whether the first n that were confirmed are all done or dead-lettered.
func (l *ledger) settledUpTo(n int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.settled < len(l.order) && (l.entries[l.order[l.settled]].done || l.entries[l.order[l.settled]].dead) {
		l.settled++
	}
	return l.settled >= n
}

// check reports what is wrong with the first n that were confirmed, and with any dead letter.
func (l *ledger) check(n int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lost, wronglyDead []int
	for _, id := range l.order[:n] {
		if e := l.entries[id]; !e.done && !e.dead {
			lost = append(lost, id)
		}
	}
	for id, e := range l.entries {
		if e.dead && !poison(id) {
			wronglyDead = append(wronglyDead, id)
		}
	}
	return errors.Join(list("LOST", lost), list("HEALTHY BUT DEAD-LETTERED", wronglyDead), list("OUT OF ORDER", l.outOfOrder(l.order[:n])))
}

func list(what string, ids []int) error {
	if len(ids) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %d messages, such as %v", what, len(ids), ids[:min(len(ids), 10)])
}
