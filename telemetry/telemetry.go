// Package telemetry turns ackq's hooks into OpenTelemetry traces and metrics, by
// the semantic conventions for messaging:
//
//	conn, err := broker.Dialer{Hooks: telemetry.Hooks(telemetry.Config{})}.Dial(ctx, url)
//
// The trace context travels in a message's headers, so one trace has its publish,
// every attempt, and a replay from the dead-letter queue. Give the same hooks to
// transact.Config, and it survives the outbox too.
package telemetry

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
)

const scope = "github.com/ackq/ackq/telemetry"

// Config says where telemetry goes. The zero value uses OpenTelemetry's globals.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator reads and writes the headers. Nil means the global one, or W3C
	// trace context and baggage while that has not been set.
	Propagator propagation.TextMapPropagator
}

// Hooks returns the hooks for a broker.Dialer and a transact.Config. Call it once,
// and share the result. A failure to make an instrument goes to [otel.Handle].
func Hooks(cfg Config) observe.Hooks {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	o := &observer{
		Config:  cfg,
		tracer:  cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		metrics: newMetrics(meter),
	}
	return observe.Hooks{
		Send: o.send, Enqueue: o.enqueue, Handle: o.handle, Receive: o.receive, Backlog: newBacklogs(meter).start,
		Verdict: o.metrics.verdict, Drop: o.metrics.drop, Loss: o.metrics.loss, Start: o.metrics.start, Reconnect: o.metrics.reconnect, Block: o.metrics.block,
	}
}

type observer struct {
	Config
	tracer  trace.Tracer
	metrics *metrics
	targets labelLimiter // queues that are sent to
}

// Extract returns ctx with the trace context of an Envelope from Next or All, so
// that the caller's spans join its trace. A handler's context has it already.
func (cfg Config) Extract(ctx context.Context, e *envelope.Envelope) context.Context {
	return cfg.propagator().Extract(ctx, carrier(e.Headers))
}

var w3c = sync.OnceValue(func() propagation.TextMapPropagator {
	return propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
})

func (cfg Config) propagator() propagation.TextMapPropagator {
	if cfg.Propagator != nil {
		return cfg.Propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return w3c()
}

// A carrier reads headers, which other clients may have sent as bytes.
type carrier map[string]any

func (c carrier) Get(key string) string {
	if b, ok := c[key].([]byte); ok {
		return string(b)
	}
	s, _ := c[key].(string)
	return s
}

func (carrier) Set(string, string) {}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
