package main

import (
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
)

// A ledger records what became of every message. It trusts only a publisher's confirm, a handler's
// report before its verdict, committed rows in the database, and the contents of dead-letter queues.
type ledger struct {
	mu      sync.Mutex
	lanes   map[work.Lane]*laneRecord
	retried map[work.Message]*attempts
}

type laneRecord struct {
	entries []entry // by number
	totals
}

// An entry has the earliest of each time, because the reports of different processes can overtake each other.
type entry struct {
	due             work.Time
	started         work.Time
	finished        work.Time // with a success, or the failure of its last attempt
	successes       int32     // in a transactional lane, its effects
	confirmed, dead bool
}

// attempts has, for each attempt of a message that is planned to fail, when it first started and first failed.
type attempts [work.MaxAttempts + 1]struct{ started, failed work.Time }

type totals struct{ confirmed, refused, missing, dead, duplicates int }

func newLedger() *ledger {
	l := &ledger{lanes: map[work.Lane]*laneRecord{}, retried: map[work.Message]*attempts{}}
	for _, lane := range work.Lanes {
		l.lanes[lane] = new(laneRecord)
	}
	return l
}

func keepEarliest(first *work.Time, at work.Time) {
	if *first == 0 || at < *first {
		*first = at
	}
}

func (l *ledger) record(r work.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range r.Confirmed {
		l.confirm(m)
	}
	for _, m := range r.Refused {
		l.lanes[m.Lane].refused++
	}
	for _, run := range r.Runs {
		l.recordAttempt(run)
		if run.Lane.Transactional() { // it may yet be rolled back
			continue
		}
		e := l.entry(run.Message)
		e.due = run.Due
		if keepEarliest(&e.started, run.Start); !run.Failed {
			l.succeed(run.Message, run.End)
		} else if run.Attempt >= work.MaxAttempts {
			keepEarliest(&e.finished, run.End)
		}
	}
}

// recordEffect takes a committed row: m was put in the outbox, or else was handled.
func (l *ledger) recordEffect(m work.Message, sent bool, at work.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sent {
		l.confirm(m)
		return
	}
	keepEarliest(&l.entry(m).started, at)
	l.succeed(m, at)
}

func (l *ledger) recordDeadLetter(m work.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entry(m); !e.dead {
		e.dead = true
		l.lanes[m.Lane].dead++
	}
}

func (l *ledger) entry(m work.Message) *entry {
	lane := l.lanes[m.Lane]
	for len(lane.entries) <= m.Number {
		lane.entries = append(lane.entries, entry{})
	}
	return &lane.entries[m.Number]
}

func (l *ledger) confirm(m work.Message) {
	e, lane := l.entry(m), l.lanes[m.Lane]
	if e.confirmed {
		return
	}
	e.confirmed = true
	if lane.confirmed++; e.successes == 0 {
		lane.missing++
	}
}

func (l *ledger) succeed(m work.Message, at work.Time) {
	e, lane := l.entry(m), l.lanes[m.Lane]
	keepEarliest(&e.finished, at)
	if e.successes++; e.successes > 1 {
		lane.duplicates++
	} else if e.confirmed {
		lane.missing--
	}
}

func (l *ledger) recordAttempt(run work.Run) {
	if !run.Failed && run.Attempt == 1 {
		return
	}
	if l.retried[run.Message] == nil {
		l.retried[run.Message] = new(attempts)
	}
	attempt := &l.retried[run.Message][min(run.Attempt, work.MaxAttempts)]
	if keepEarliest(&attempt.started, run.Start); run.Failed {
		keepEarliest(&attempt.failed, run.End)
	}
}

func (l *ledger) totalsOf(lanes ...work.Lane) (sum totals) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range lanes {
		lane := l.lanes[name]
		sum.confirmed += lane.confirmed
		sum.refused += lane.refused
		sum.missing += lane.missing
		sum.dead += lane.dead
		sum.duplicates += lane.duplicates
	}
	return sum
}

// missing counts the confirmed messages that have not succeeded yet.
func (l *ledger) missing() int { return l.totalsOf(work.Lanes...).missing }

// duplicates are counted apart, because a stream repeats everything above its stored position.
type duplicates struct{ queues, stream int }

func (l *ledger) duplicates() duplicates {
	queues := slices.DeleteFunc(slices.Clone(work.Lanes), func(lane work.Lane) bool { return lane == work.Events })
	return duplicates{l.totalsOf(queues...).duplicates, l.totalsOf(work.Events).duplicates}
}

// lateness returns how late each delayed message has first started, from the least to the most.
func (l *ledger) lateness() (all []time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range slices.Concat(l.lanes[work.Scheduled].entries, l.lanes[work.Reminders].entries) {
		if e.due != 0 {
			all = append(all, e.started.Sub(e.due))
		}
	}
	slices.Sort(all)
	return all
}
