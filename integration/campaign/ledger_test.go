package main

import (
	"fmt"
	"testing"
)

func TestTheLedgerReportsWhatIsWrong(t *testing.T) {
	var l ledger
	l.done(1) // before its confirm
	for _, id := range []int{1, poisonEvery, 2, 3} {
		l.confirmed(id)
	}
	l.done(1)
	l.dead(poisonEvery)
	l.refused(4)
	if err := l.check(2); err != nil || !l.settledUpTo(2) || l.settledUpTo(3) {
		t.Errorf("with two settled: %v", err)
	}
	l.dead(3)
	const want = "LOST: 1 messages, such as [2]\nHEALTHY BUT DEAD-LETTERED: 1 messages, such as [3] {4 1 2 1}"
	if got := fmt.Sprint(l.check(4), " ", l.totals()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestGrowthIsReported(t *testing.T) {
	before := usage{20, 2, 2 << 20}
	for after, want := range map[usage]bool{{22, 2, 3 << 20}: false, {40, 2, 2 << 20}: true, {20, 3, 2 << 20}: true, {20, 2, 9 << 20}: true} {
		if after.exceeds(before) != want {
			t.Errorf("%v exceeds %v: want %v", after, before, want)
		}
	}
}
