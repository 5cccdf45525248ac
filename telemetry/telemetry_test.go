package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/telemetry"
)

func TestLabelsAreBounded(t *testing.T) {
	reader := metric.NewManualReader()
	hooks := telemetry.Hooks(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	for i := range 1000 {
		name := fmt.Sprint(i)
		_, sent := hooks.Send(t.Context(), observe.Outgoing{Exchange: name, RoutingKey: name, Message: envelope.Message{ID: name}})
		sent(errors.New(name))
		for _, from := range []observe.Source{{Name: name}, {Name: name, Temporary: true}} {
			_, handled := hooks.Handle(t.Context(), from, []*envelope.Envelope{{RoutingKey: name, Attempt: i}})
			handled(errors.New(name))
			hooks.Verdict(from, envelope.Verdict{Outcome: envelope.Retried, Cause: errors.New(name)})
		}
	}
	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	series := map[string]int{}
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			series[m.Name] = len(data.DataPoints)
		case metricdata.Histogram[float64]:
			series[m.Name] = len(data.DataPoints)
		}
	}
	const want = "map[ackq.reconnects:1 ackq.verdicts:102 messaging.client.consumed.messages:102 messaging.client.operation.duration:101 " +
		"messaging.client.sent.messages:101 messaging.process.duration:102]"
	if fmt.Sprint(series) != want {
		t.Errorf("the series are %v", series)
	}
}

func TestSpansFollowTheMessageAndNotRunsContext(t *testing.T) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	spans := tracetest.NewSpanRecorder()
	provider := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
	hooks := telemetry.Hooks(telemetry.Config{TracerProvider: provider})
	ctx, run := provider.Tracer("").Start(t.Context(), "run")
	traced := &envelope.Envelope{Message: envelope.Message{ID: "\xff", Headers: map[string]any{"traceparent": []byte(parent), "tracestate": "a=b"}}}
	plain := &envelope.Envelope{Message: envelope.Message{Headers: map[string]any{"traceparent": 7}}}
	for i, batch := range [][]*envelope.Envelope{{traced}, {plain}, {traced, traced}} {
		_, done := hooks.Handle(ctx, observe.Source{Name: "q"}, batch)
		done(nil)
		s := spans.Ended()[i]
		got := fmt.Sprint(s.Parent().SpanID(), len(s.Links()), s.SpanContext().TraceID() == run.SpanContext().TraceID())
		if want := []string{"b7ad6b7169203331 1 false", "0000000000000000 0 false", "0000000000000000 2 false"}[i]; got != want {
			t.Errorf("batch %d gave %s, want %s", i, got, want)
		}
		for _, attr := range s.Attributes() {
			if attr.Value.AsString() == "\xff" {
				t.Errorf("%s is not UTF-8", attr.Key)
			}
		}
	}
	headers, _ := hooks.Send(ctx, observe.Outgoing{Message: traced.Message})
	if state, set := headers["tracestate"]; headers["traceparent"][3:35] != run.SpanContext().TraceID().String() || !set || state != "" {
		t.Errorf("passed on in another trace, it gets %v", headers)
	}
}

func ExampleHooks() {
	spans := tracetest.NewSpanRecorder()
	hooks := telemetry.Hooks(telemetry.Config{TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans))})

	b := ackqtest.NewBroker()
	defer b.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	conn, err := broker.Dialer{Hooks: hooks}.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	payments, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments"})
	check(err)
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "payments", envelope.Message{}))
	check(payments.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		stop()
		return e.Ack()
	}))

	sent, handled := spans.Ended()[0], spans.Ended()[1]
	fmt.Printf("%q is the parent of %q: %v\n", sent.Name(), handled.Name(), sent.SpanContext().SpanID() == handled.Parent().SpanID())
	// Output: "send payments" is the parent of "process payments": true
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
