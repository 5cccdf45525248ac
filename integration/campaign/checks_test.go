package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/campaign/work"
)

const second = work.Time(1e6)

func ran(m work.Message, attempt int, start, end work.Time, failed bool) work.Run {
	return work.Run{Message: m, Attempt: attempt, Start: start, End: end, Failed: failed}
}

// findings returns the names of the checks that fail.
func findings(l *ledger) string {
	var names []string
	for line := range strings.Lines(fmt.Sprint(l.check())) {
		if name, _, ok := strings.Cut(line, ": "); ok && line[0] != ' ' {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func TestTheChecksOfRuns(t *testing.T) {
	a, b, other := work.Message{Lane: work.Keyed}, work.Message{Lane: work.Keyed, Number: 1}, work.Message{Lane: work.Keyed, Number: 3}
	late := work.Message{Lane: work.Scheduled}
	for name, c := range map[string]struct {
		runs []work.Run
		want string
	}{
		"in order":                  {[]work.Run{ran(a, 1, 1, 2, false), ran(b, 1, 3, 4, false)}, ""},
		"an old one runs again":     {[]work.Run{ran(a, 1, 1, 2, false), ran(b, 1, 3, 4, false), ran(a, 1, 5, 6, false)}, ""},
		"reports come out of order": {[]work.Run{ran(a, 1, 5, 6, false), ran(b, 1, 3, 4, false), ran(a, 1, 1, 2, false)}, ""},
		"another key goes first":    {[]work.Run{ran(other, 1, 1, 2, false), ran(a, 1, 3, 4, false)}, ""},
		"a replay comes last":       {[]work.Run{ran(a, work.MaxAttempts, 1, 2, true), ran(b, 1, 3, 4, false), ran(a, 1, 5, 6, false)}, ""},
		"swapped":                   {[]work.Run{ran(b, 1, 1, 2, false), ran(a, 1, 3, 4, false), ran(b, 1, 5, 6, false)}, "OUT OF ORDER"},
		"overlapping":               {[]work.Run{ran(a, 1, 1, 3, false), ran(b, 1, 2, 4, false)}, "OUT OF ORDER"},
		"a retry is overtaken":      {[]work.Run{ran(a, 1, 1, 2, true), ran(b, 1, 3, 4, false), ran(a, 2, 2*second, 3*second, false)}, "OUT OF ORDER"},
		"a retry never comes":       {[]work.Run{ran(a, 1, 1, 2, true)}, "LOST"},
		"a replay never comes":      {[]work.Run{ran(a, work.MaxAttempts, 1, 2, true)}, "LOST"},
		"a retry on time":           {[]work.Run{ran(a, 1, 1, 2, true), ran(a, 2, 2+second, 2*second, false)}, ""},
		"an early retry":            {[]work.Run{ran(a, 1, 1, 2, true), ran(a, 2, 1+second, 2*second, false)}, "EARLY"},
		"scheduled, on time":        {[]work.Run{{Message: late, Attempt: 1, Due: 5, Start: 5, End: 6}}, ""},
		"scheduled, late":           {[]work.Run{{Message: late, Attempt: 1, Due: 5, Start: 200 * second, End: 201 * second}}, "LATE"},
		"scheduled, early":          {[]work.Run{{Message: late, Attempt: 1, Due: 5, Start: 4, End: 6}}, "EARLY"},
	} {
		l := newLedger()
		for _, run := range c.runs {
			l.record(work.Report{Runs: []work.Run{run}})
			l.record(work.Report{Confirmed: []work.Message{run.Message}})
		}
		if got := findings(l); got != c.want || (l.missing() > 0) != (c.want == "LOST") {
			t.Errorf("%s: got %q with %d missing, want %q", name, got, l.missing(), c.want)
		}
	}
}

func TestOnlyACommittedEffectCounts(t *testing.T) {
	l, payment := newLedger(), work.Message{Lane: work.Payments}
	l.record(work.Report{Confirmed: []work.Message{payment}, Runs: []work.Run{ran(payment, 1, 1, 2, false), ran(payment, 1, 3, 4, false)}})
	for effects, want := range []string{"LOST", "", "EFFECT REPEATED"} {
		if got := findings(l); got != want {
			t.Errorf("with %d effects: got %q, want %q", effects, got, want)
		}
		l.recordEffect(payment, false, 5)
	}
}

func TestReceiptsAreCheckedByTheirRows(t *testing.T) {
	l, first, next := newLedger(), work.Message{Lane: work.Receipts}, work.Message{Lane: work.Receipts, Number: work.Keys}
	l.recordEffect(first, true, 1)
	l.recordEffect(next, true, 2)
	if l.recordEffect(next, false, 3); findings(l) != "LOST, OUT OF ORDER" {
		t.Error(l.check())
	}
	if l.recordEffect(first, false, 4); findings(l) != "OUT OF ORDER" {
		t.Error(l.check())
	}
}

func TestOnlyPoisonMayBeDeadLettered(t *testing.T) {
	l := newLedger()
	if l.recordDeadLetter(work.Message{Lane: work.Plain, Number: 100}); findings(l) != "" {
		t.Error(l.check())
	}
	if l.recordDeadLetter(work.Message{Lane: work.Plain, Number: 101}); findings(l) != "HEALTHY BUT DEAD-LETTERED" {
		t.Error("a healthy dead letter passes")
	}
}

func TestEachMessageKnowsThePreviousOfItsKey(t *testing.T) {
	for _, lane := range []work.Lane{work.Orders, work.Receipts} {
		last := map[string]work.Message{}
		for n := range 10 * work.Keys {
			m := work.Message{Lane: lane, Number: n}
			want, seen := last[m.Key()]
			if got, ok := m.Previous(); ok != seen || ok && got != want {
				t.Fatalf("before %v comes %v, want %v", m, got, want)
			}
			last[m.Key()] = m
		}
		if len(last) != work.Keys {
			t.Errorf("%s has %d keys", lane, len(last))
		}
	}
}
