package exporter_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/telemetry/exporter"
)

func TestMain(m *testing.M) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(error) {}))
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func scrape(h http.Handler) string {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()
	svc := must(service.New(context.Background(), service.Config{URLs: []string{b.URL}, Telemetry: exporter.New()}))
	defer func() { _ = svc.Close() }()

	fmt.Println(regexp.MustCompile(`# TYPE ackq_reconnects.*`).FindString(scrape(svc.ServeMux())))
	// Output: # TYPE ackq_reconnects_total counter
}

func TestSecondsOfWorkWaiting(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		svc := must(service.New(t.Context(), service.Config{
			URLs: []string{b.URL}, Dialer: broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.DiscardHandler)},
			Workers: 4, Telemetry: exporter.New(), NoSignals: true, Environ: []string{"ACKQ_QUEUE_PAUSED_PAUSED=1"},
		}))
		defer func() { _ = svc.Close() }()
		want := func(metric, queue, value string) {
			t.Helper()
			found := regexp.MustCompile(`(?m)^` + metric + `\{messaging_destination_name="` + queue + `".* (\S+)$`).FindStringSubmatch(scrape(svc.ServeMux()))
			if found == nil && value != "" || found != nil && found[1] != value {
				t.Errorf("%s of %s is %q, want %q", metric, queue, found, value)
			}
		}
		names := []string{"busy", "paused"}
		for i := range 120 { // more than other metrics have labels for
			names = append(names, fmt.Sprint("idle", i))
		}
		for _, name := range names {
			svc.Handle(consumer.Config{Queue: name}, func(_ context.Context, e *envelope.Envelope) error { time.Sleep(2 * time.Second); return e.Ack() })
		}
		go func() { _ = svc.Run(t.Context()) }()
		time.Sleep(time.Second)
		pub := must(svc.Publisher(t.Context(), publisher.Config{}))
		for range 112 {
			must(pub.Send(t.Context(), "busy", envelope.Message{}))
			must(pub.Send(t.Context(), "paused", envelope.Message{}))
		}
		time.Sleep(5 * time.Second)
		want("ackq_backlog", "busy", "100")
		want("ackq_backlog_time_seconds", "busy", "50")
		want("ackq_backlog", "paused", "112")
		want("ackq_backlog_time_seconds", "paused", "") // no handler has run
		if n := strings.Count(scrape(svc.ServeMux()), "\nackq_backlog_time_seconds{"); n != 121 {
			t.Errorf("%d queues have the metric", n)
		}

		b.RefuseConnections(true)
		b.DropConnections()
		began := time.Now()
		if want("ackq_backlog_time_seconds", "busy", ""); time.Since(began) > 5*time.Second || !strings.Contains(scrape(svc.ServeMux()), "ackq_verdicts_total") {
			t.Errorf("in an outage a scrape took %v, or lacked the other metrics", time.Since(began))
		}
	})
}
