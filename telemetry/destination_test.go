package telemetry_test

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/telemetry"
)

func TestDestinationsFollowTheConventions(t *testing.T) {
	for _, c := range []struct{ exchange, key, sent, processed string }{
		{"shop", "paid", "send shop, shop:paid", "process q, shop:paid:q"},
		{"shop", "q", "send shop, shop:q", "process q, shop:q"},
		{"shop", "", "send shop, shop", "process q, shop:q"},
		{"", "q", "send q, q", "process q, q"},
		{"", "", "send amq.default, amq.default", "process q, q"},
		{"", "amq.gen-1", "send (temporary), amq.gen-1", "process q, amq.gen-1:q"},
	} {
		spans := tracetest.NewSpanRecorder()
		hooks := telemetry.Hooks(telemetry.Config{TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans))})
		_, done := hooks.Send(t.Context(), observe.Outgoing{Exchange: c.exchange, RoutingKey: c.key})
		done(nil)
		_, done = hooks.Handle(t.Context(), observe.Source{Name: "q"}, []*envelope.Envelope{{Exchange: c.exchange, RoutingKey: c.key}})
		done(nil)
		for i, want := range []string{c.sent, c.processed} {
			span := spans.Ended()[i]
			attrs := attribute.NewSet(span.Attributes()...)
			if name, _ := attrs.Value("messaging.destination.name"); span.Name()+", "+name.AsString() != want {
				t.Errorf("got %s, %s; want %s", span.Name(), name.AsString(), want)
			}
		}
	}
}

func TestMadeUpQueueNamesAreBoundedAndLeaveRoomForExchanges(t *testing.T) {
	reader := metric.NewManualReader()
	hooks := telemetry.Hooks(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	for i := range 1000 {
		_, done := hooks.Send(t.Context(), observe.Outgoing{RoutingKey: fmt.Sprint("reply-", i)})
		done(nil)
	}
	_, done := hooks.Send(t.Context(), observe.Outgoing{Exchange: "shop"})
	done(nil)
	var all metricdata.ResourceMetrics
	check(reader.Collect(t.Context(), &all))
	series := 0
	for _, m := range all.ScopeMetrics[0].Metrics {
		if m.Name == "messaging.client.sent.messages" {
			series = len(m.Data.(metricdata.Sum[int64]).DataPoints)
		}
	}
	if series != 102 { // 100 queues, (other) and shop
		t.Errorf("%d series", series)
	}
}
