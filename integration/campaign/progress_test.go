package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
)

func TestAStallCountsUnlessItsOwnStatusExplainsIt(t *testing.T) {
	for name, c := range map[string]struct {
		replica string
		status  work.Status
		watched bool
		want    bool
	}{
		"subscribed":              {"a", work.Status{Name: "plain", State: "subscribed"}, true, true},
		"an everyday wait":        {"a", work.Status{Name: "plain", State: "subscribed", WaitingFor: "key"}, true, true},
		"another queue's trouble": {"a", work.Status{Name: "batch", State: "reconnecting"}, true, true},
		"another replica's":       {"b", work.Status{Name: "plain", State: "reconnecting"}, true, true},
		"reconnecting":            {"a", work.Status{Name: "plain", State: "reconnecting"}, true, false},
		"an error":                {"a", work.Status{Name: "plain", State: "subscribed", Err: "refused"}, true, false},
		"waiting for a copy":      {"a", work.Status{Name: "plain", State: "subscribed", WaitingFor: "copy"}, true, false},
		"during a fault":          {"a", work.Status{Name: "plain", State: "subscribed"}, false, false},
	} {
		p := newProgress([]string{"a", "b"}, time.Second)
		p.watch(c.watched)
		p.setStatuses(c.replica, []work.Status{c.status})
		if got := stalled(p.advance(2*time.Second), "plain in a"); got != c.want {
			t.Errorf("%s: found a stall: %v", name, got)
		}
	}
}

func TestWorkEndsAStall(t *testing.T) {
	p := newProgress([]string{"a"}, time.Second)
	p.watch(true)
	p.advance(time.Second)
	p.noteRuns("a", []work.Run{{Message: work.Message{Lane: work.Keyed}, Sent: 7, End: 8}})
	if found := p.advance(time.Second); stalled(found, "keyed") || !stalled(found, "receipts") {
		t.Error(found)
	}
	if keyed := (unit{lane: work.Keyed}); slices.Contains(p.behind(6), keyed) || !slices.Contains(p.behind(7), keyed) {
		t.Error("a unit has resumed only once it has handled a newer message")
	}
	if _, err := p.result(); err == nil {
		t.Error("the stalls are not reported")
	}
}

func TestALockExplainsOnlyItsOwnPartition(t *testing.T) {
	p := newProgress([]string{"a"}, time.Second)
	p.watch(true)
	p.setStatuses("a", []work.Status{{Name: "events", State: "subscribed", WaitingFor: "lock", Unowned: []int{1}}})
	if found := p.advance(2 * time.Second); !stalled(found, "events-0") || stalled(found, "events-1") {
		t.Error(found)
	}
}

func stalled(found []string, unit string) bool {
	return slices.ContainsFunc(found, func(s string) bool { return strings.HasPrefix(s, unit+" has stood") })
}

func TestOnlyARecentStatusOfThatQueueExplainsHeldMessages(t *testing.T) {
	p := newProgress([]string{"a"}, time.Second)
	statuses := []work.Status{{Name: "payments", Kept: "at noon"}, {Name: "plain"}, {Name: "batch", WaitingFor: "broker"}}
	p.setStatuses("a", statuses)
	if !p.explainsHeld("payments") || p.explainsHeld("plain") || !p.explainsHeld("batch") {
		t.Errorf("it has noted %v", p.keptAt)
	}
	p.keptAt["payments"] -= work.Time(longestHold.Microseconds())
	if p.setStatuses("a", statuses); p.explainsHeld("payments") {
		t.Error("an old report still counts")
	}
}
