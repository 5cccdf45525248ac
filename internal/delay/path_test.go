package delay

import (
	"regexp"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ackq/ackq/internal/topology"
)

func TestAPathAddsUpToItsDelay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		left := time.Duration(rapid.Int64Range(0, int64(topology.MaxDelay-unit)).Draw(t, "left"))
		p := newPath(left)
		var least, most time.Duration // alone, and behind others that stay for as long as they can
		for i := range p.height() {
			if p.uses(i) {
				most += LevelTTL(i)
			}
		}
		if p.height() > 0 {
			least = most - LevelTTL(p.height()-1) + p.first
		}
		if p.first < 0 || p.height() > NumLevels || least != left || most-left > unit {
			t.Fatalf("%+v takes %v to %v", p, least, most)
		}
	})
}

func TestTheDefaultRetriesTakeOneLevelEach(t *testing.T) {
	for whole := time.Second; whole <= 256*time.Second; whole *= 2 {
		if p := newPath(whole - 3*time.Millisecond); p.levels != uint32(whole/unit) {
			t.Errorf("%v takes the levels %b", whole, p.levels)
		}
	}
}

// The names are a stored format, and the policy in the README must match the queues.
func TestNames(t *testing.T) {
	policy := regexp.MustCompile(`\.(dlq|dlq\.changes|suspects|retry\.(high\.)?[0-9]+m?s)$`)
	for want, q := range map[string]topology.Queue{
		"ackq.delay.retry.125ms":                        Level(0, false),
		"ackq.delay.retry.high.134217728s":              Level(NumLevels-1, true),
		"ackq.delay.count.retry.268435456s":             countQueue(numCountQueues - 1),
		"ackq.delay.to.df384ae97c77ad30.retry.0ms":      QueueExit("payments"),
		"ackq.delay.to.60813446ed8a84d6.7.retry.0ms":    exchangeExit(Target{"bün a", "key"}, 7),
		"ackq.delay.to.862417b9e7c3720b.rest.retry.0ms": exchangeExit(Target{Exchange: "events"}, sharedSlot),
	} {
		if q.Name != want || !policy.MatchString(q.Name) {
			t.Errorf("got %q, want %q", q.Name, want)
		}
	}
}
