package telemetry

import (
	"strconv"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/ackq/ackq/health"
)

// partitionTotals is what this process has of each partition of one queue or stream group.
// The owner's name is no label: it is new at each start, and the scraper labels the process.
type partitionTotals []partitionTotal

type partitionTotal struct {
	owned   int64
	backlog int // -1 unless this process is the one to report it
}

// add counts one consumer's view, which may be nil.
func (t *partitionTotals) add(g *health.Group) {
	if g == nil {
		return
	}
	for i, p := range g.Partitions {
		if i == len(*t) {
			*t = append(*t, partitionTotal{backlog: -1})
		}
		if total := &(*t)[i]; p.Mine {
			total.owned = 1
			if len(g.Members) > 0 { // members that cannot hear each other each ask for every partition
				total.backlog = max(total.backlog, p.Backlog)
			}
		}
	}
}

// observePartitions reports a 0 for the partitions of others, so that one with no owner still has a series.
func (m *metrics) observePartitions(o metric.Observer, from source, totals partitionTotals) {
	if from.isOther() {
		return
	}
	for i, t := range totals {
		labels := from.with(semconv.MessagingDestinationPartitionID(strconv.Itoa(i)))
		if o.ObserveInt64(m.partitionOwned, t.owned, labels); t.backlog >= 0 {
			o.ObserveInt64(m.partitionBacklog, int64(t.backlog), labels)
		}
	}
}
