// Service is a complete worker: it drains on a signal, serves probes and
// Prometheus metrics, and sends traces to OTEL_EXPORTER_OTLP_ENDPOINT if that is set.
//
//	go run ./cmd/ackq dev --listen 127.0.0.1:5672 &    # or a real RabbitMQ
//	ACKQ_URL=amqp://127.0.0.1:5672 go run ./examples/service
//	echo '{"order": "a-1", "cents": 500}' | go run ./cmd/ackq publish payments
//	curl localhost:8080/readyz localhost:8080/metrics
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/telemetry"
)

type payment struct {
	Order string
	Cents int
}

func charge(ctx context.Context, e *envelope.Envelope, p payment) error {
	if p.Cents <= 0 {
		return e.DeadLetter(errors.New("the amount is not positive"))
	}
	slog.InfoContext(ctx, "charged", "order", p.Order, "cents", p.Cents)
	return e.Ack()
}

func main() {
	queue := flag.String("queue", "payments", "the `queue` to consume")
	listen := flag.String("listen", "localhost:8080", "the `address` of the probes and metrics; in a pod, :8080")
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if err := run(os.Getenv("ACKQ_URL"), *queue, *listen); err != nil {
		slog.Error("stopped", "error", err)
		os.Exit(1)
	}
}

func run(url, queue, listen string) error {
	if url == "" {
		return errors.New("set ACKQ_URL to the broker's URL")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the drain

	scrapes, err := prometheus.New()
	if err != nil {
		return err
	}
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(scrapes)))
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" {
		collector, err := otlptracehttp.New(ctx)
		if err != nil {
			return err
		}
		traces := trace.NewTracerProvider(trace.WithBatcher(collector))
		otel.SetTracerProvider(traces)
		defer func() {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			_ = traces.Shutdown(ctx)
		}()
	}

	conn, err := broker.Dialer{Hooks: telemetry.Hooks(telemetry.Config{})}.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close()
	payments, err := consumer.New(ctx, conn, consumer.Config{Queue: queue, Workers: 8, HandlerTimeout: 20 * time.Second, Breaker: &retry.Breaker{}})
	if err != nil {
		return err
	}

	http.Handle("/", health.Handler(payments))
	http.Handle("/metrics", promhttp.Handler())
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	go func() { _ = (&http.Server{ReadHeaderTimeout: 5 * time.Second}).Serve(listener) }()
	slog.Info("serving", "address", listener.Addr().String())

	return payments.Run(ctx, envelope.JSON(charge))
}
