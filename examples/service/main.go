// Service is a complete payment worker. It has typed bodies, retries and dead letters, serves
// probes and Prometheus metrics, and drains on a signal. It sends traces to
// OTEL_EXPORTER_OTLP_ENDPOINT if that is set.
//
//	go run ./cmd/ackq dev --listen 127.0.0.1:5672 &    # or set ACKQ_URL to a real RabbitMQ
//	go run ./examples/service
//	echo '{"order": "a-1", "cents": 500}' | go run ./cmd/ackq publish payments
//	curl localhost:8080/readyz localhost:8080/metrics
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/telemetry/exporter"
)

func main() {
	queue := flag.String("queue", "payments", "the `queue` to consume")
	listen := flag.String("listen", "localhost:8080", "the `address` of the probes and metrics; in a pod, :8080")
	flag.Parse()
	slog.SetLogLoggerLevel(slog.LevelError)
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))

	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Workers: 8, Addr: *listen, Telemetry: exporter.New()})
	if err != nil {
		log.Fatal(err)
	}
	svc.Handle(consumer.Config{
		Queue:          *queue,
		Retry:          retry.Policy{MaxAttempts: 8}, // then to the dead-letter queue
		Breaker:        &retry.Breaker{},
		HandlerTimeout: 20 * time.Second,
	}, envelope.JSON(charge))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

type payment struct {
	Order string
	Cents int
}

// charge is the business logic. The bank is a stand-in, which fails the first attempt at a large amount.
func charge(ctx context.Context, e *envelope.Envelope, p payment) error {
	switch {
	case p.Cents <= 0:
		return e.DeadLetter(errors.New("the amount is not positive"))
	case p.Cents > 100_000 && e.Attempt == 1:
		return e.Retry(errors.New("the bank did not answer"))
	}
	slog.InfoContext(ctx, "charged", "order", p.Order, "cents", p.Cents)
	return e.Ack()
}
