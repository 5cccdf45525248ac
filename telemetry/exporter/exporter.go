// Package exporter sets up OpenTelemetry for a worker in one call. It serves metrics
// to Prometheus, and sends traces to a collector if the environment names one.
//
//	svc, err := service.New(ctx, service.Config{Addr: ":8080", Telemetry: exporter.New()})
//
// A program that sets up OpenTelemetry itself needs only package telemetry.
package exporter

import (
	"context"
	"errors"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/telemetry"
)

// An Exporter collects ackq's metrics and traces. It implements service.Telemetry.
type Exporter struct {
	hooks   observe.Hooks
	scrape  http.Handler
	metrics *metric.MeterProvider
	traces  *trace.TracerProvider // nil unless there is a collector
}

// New returns an Exporter. It changes none of OpenTelemetry's globals.
//
// If OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is set, traces go there
// by OTLP over HTTP, under the standard OTEL_ variables. Otherwise they go to the global
// TracerProvider. A failure to set either up goes to [otel.Handle].
func New() *Exporter {
	registry := prometheus.NewRegistry()
	e := &Exporter{scrape: promhttp.HandlerFor(
		prometheus.Gatherers{registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError},
	)}
	if reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry)); err != nil {
		otel.Handle(err)
		e.metrics = metric.NewMeterProvider()
	} else {
		e.metrics = metric.NewMeterProvider(metric.WithReader(reader))
	}
	cfg := telemetry.Config{MeterProvider: e.metrics}
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" {
		if collector, err := otlptracehttp.New(context.Background()); err != nil {
			otel.Handle(err)
		} else {
			e.traces = trace.NewTracerProvider(trace.WithBatcher(collector))
			cfg.TracerProvider = e.traces
		}
	}
	e.hooks = telemetry.Hooks(cfg)
	return e
}

// Hooks returns the hooks for a broker.Dialer and a transact.Config.
func (e *Exporter) Hooks() observe.Hooks { return e.hooks }

// ServeHTTP answers a Prometheus scrape. It adds what is in Prometheus's default
// registry: the Go runtime's metrics, and the program's own.
func (e *Exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) { e.scrape.ServeHTTP(w, r) }

// Shutdown sends the traces that are left, until ctx ends. Call it once, last.
func (e *Exporter) Shutdown(ctx context.Context) error {
	var err error
	if e.traces != nil {
		err = e.traces.Shutdown(ctx)
	}
	return errors.Join(err, e.metrics.Shutdown(ctx))
}
