package telemetry_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/telemetry"
)

// partitionSeries returns a sorted line for each series of the gauges by partition.
func partitionSeries(t *testing.T, reader metric.Reader) (lines []string) {
	var all metricdata.ResourceMetrics
	check(reader.Collect(t.Context(), &all))
	for _, m := range all.ScopeMetrics[0].Metrics {
		if name, ok := strings.CutPrefix(m.Name, "ackq.partition."); ok {
			for _, point := range m.Data.(metricdata.Gauge[int64]).DataPoints {
				line := name
				for _, label := range point.Attributes.ToSlice() {
					line += " " + label.Value.AsString()
				}
				lines = append(lines, fmt.Sprint(line, " = ", point.Value))
			}
		}
	}
	return slices.Sorted(slices.Values(lines))
}

func TestOnlyItsOwnerCountsAPartition(t *testing.T) {
	reader := metric.NewManualReader()
	hooks := telemetry.Hooks(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	start := func(from observe.Source, members []string, partitions ...health.Partition) func() {
		return hooks.Start(from, func() health.Status {
			return health.Status{Group: &health.Group{Members: members, Partitions: partitions}}
		})
	}
	members, mine, theirs := []string{"a", "b"}, health.Partition{Owner: "a", Mine: true, Backlog: 5}, health.Partition{Owner: "b", Backlog: 7}
	start(observe.Source{Name: "q"}, members, mine, theirs, theirs)
	start(observe.Source{Name: "q"}, members, theirs, mine, theirs)
	start(observe.Source{Name: "s", Group: "g"}, members, health.Partition{Mine: true, Backlog: -1})
	start(observe.Source{Name: "alone"}, nil, mine)
	start(observe.Source{Name: "stopped"}, members, mine)()
	want := []string{"backlog q 0 = 5", "backlog q 1 = 5", "owned alone 0 = 1", "owned g s 0 = 1", "owned q 0 = 1", "owned q 1 = 1", "owned q 2 = 0"}
	if got := partitionSeries(t, reader); !slices.Equal(got, want) {
		t.Errorf("the series are %q", got)
	}
	for i := range 200 {
		start(observe.Source{Name: fmt.Sprint(i)}, members, theirs)
	}
	if got := partitionSeries(t, reader); len(got) != len(want)+96 {
		t.Errorf("there are %d series", len(got))
	}
}

func TestSpansShowTheKeyAndNotThePartitionsNumber(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	b := ackqtest.NewBroker()
	defer b.Close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	conn, err := broker.Dialer{Hooks: telemetry.Hooks(telemetry.Config{TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans))})}.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	orders, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders", Partitions: 2})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: "orders", Partitions: 2})
	check(err)
	check(pub.Publish(ctx, "alice", envelope.Message{}))
	check(orders.Run(ctx, func(_ context.Context, e *envelope.Envelope) error { stop(); return e.Ack() }))

	var got []string
	for _, span := range spans.Ended() {
		for _, attr := range span.Attributes() {
			if attr.Key == "messaging.destination.name" {
				got = append(got, span.Name()+" "+attr.Value.AsString())
			}
		}
	}
	if want := []string{"send orders orders:alice", "process orders orders:alice:orders"}; !slices.Equal(got, want) {
		t.Errorf("the spans are %q", got)
	}
}
