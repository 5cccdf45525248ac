package telemetry

import (
	"strconv"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/ackq/ackq/health"
)

// lagTotals is, by partition, the lag of the reader that is furthest behind among those with the same labels.
type lagTotals map[int]int64

// add counts one reader's lag, which may be nil.
func (t lagTotals) add(lag *health.Lag) {
	if lag != nil {
		for _, p := range lag.Partitions {
			t[p.Partition] = max(t[p.Partition], p.Messages)
		}
	}
}

// observeLags leaves out what is not known. A zero in its place would hide a backlog.
func (m *metrics) observeLags(o metric.Observer, from source, totals lagTotals) {
	if !from.isOther() {
		for partition, messages := range totals {
			o.ObserveInt64(m.streamLag, messages, from.with(semconv.MessagingDestinationPartitionID(strconv.Itoa(partition))))
		}
	}
}
