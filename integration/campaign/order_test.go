package main

import (
	"fmt"
	"testing"
)

func TestEachMessageKnowsThePreviousOfItsKey(t *testing.T) {
	last := map[string]int{}
	for n := range 3 * keys * burst {
		id := orderID(n)
		want, seen := last[keyOf(id)]
		if got := previousOfKey(id); seen && got != want || !seen && got >= 0 {
			t.Fatalf("before %d comes %d, want %d", id, got, want)
		}
		last[keyOf(id)] = id
	}
	if len(last) != keys {
		t.Errorf("there are %d keys", len(last))
	}
}

func TestTheLedgerChecksKeyOrder(t *testing.T) {
	type run struct {
		n                 int
		started, finished int64 // 0 if it failed, and is retried
	}
	const second = "OUT OF ORDER: 1 messages, such as [7]"
	for name, c := range map[string]struct {
		runs []run
		want string
	}{
		"in order":                  {[]run{{0, 1, 2}, {1, 3, 4}}, "<nil>"},
		"an old one runs again":     {[]run{{0, 1, 2}, {1, 3, 4}, {0, 5, 6}}, "<nil>"},
		"reports come out of order": {[]run{{0, 5, 6}, {1, 3, 4}, {0, 1, 2}}, "<nil>"},
		"another key goes first":    {[]run{{burst, 1, 2}, {0, 3, 4}}, "<nil>"},
		"swapped":                   {[]run{{1, 1, 2}, {0, 3, 4}, {1, 5, 6}}, second},
		"overlapping":               {[]run{{0, 1, 3}, {1, 2, 4}}, second},
		"a retry is overtaken":      {[]run{{0, 1, 0}, {1, 2, 3}, {0, 4, 5}}, second},
		"the first never ran":       {[]run{{1, 1, 2}}, second},
	} {
		var l ledger
		for _, r := range c.runs {
			id := orderID(r.n)
			if l.started(id, r.started); r.finished != 0 {
				l.finished(id, r.finished)
			}
			if !l.entries[id].confirmed {
				l.confirmed(id)
				l.done(id)
			}
		}
		if got := fmt.Sprint(l.check(l.totals().confirmed)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
