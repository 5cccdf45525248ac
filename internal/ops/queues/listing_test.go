package queues

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/httpapi"
)

func TestAListingKnowsWhatBelongsTogether(t *testing.T) {
	t.Parallel()
	sorted := func(names string) []string { return slices.Sorted(slices.Values(strings.Fields(names))) }
	l := newListing(httpapi.Names{
		Queues: sorted(`q q.dlq q.dlq.changes q.originals.dlq q.suspects q.retry.125ms q.retry.high.4s q-0
			p-0 p-1 p-1.handover p-1.retry.1s p.dlq p-2 s@g.dlq s@g wide@g.dlq me@example.com
			ackq.delay.dlq ackq.delay.retry.1s amq.gen-1 gone.dlq shift.handover parked`),
		Streams:   sorted("s wide-0 wide-1"),
		Exchanges: sorted("p p.partitions p.partitions.2 p.members wide s@auto.members team.members x.partitions.3"),
	}, time.Now())
	want := map[string]target{
		"p": {name: "p", kind: partitionedQueue, partitions: 2}, "s@g": {name: "s@g", kind: streamGroup, partitions: 0}, "s@auto": {name: "s@auto", kind: streamGroup, partitions: 0}, "wide@g": {name: "wide@g", kind: streamGroup, partitions: 2},
	}
	for _, name := range sorted("q q-0 p-2 me@example.com gone.dlq shift.handover parked") {
		want[name] = target{name: name}
	}
	if !maps.Equal(l.targets, want) {
		t.Errorf("got %v\nwant %v", l.targets, want)
	}
	if names := l.workQueues(map[string]string{"q": "parked"}); len(names) != len(want)-1 || slices.Contains(names, "parked") {
		t.Errorf("the work queues are %v", names)
	}
	if tiers := l.tiers("q"); len(tiers) != 2 {
		t.Errorf("the delay queues are %v", tiers)
	}
}
