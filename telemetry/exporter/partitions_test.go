package exporter_test

import (
	"context"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/telemetry/exporter"
)

func TestTheAlertOnPartitionsNamesWhatAGroupExports(t *testing.T) {
	rule := regexp.MustCompile(`.*ackq_partition_.*`).FindString(string(must(os.ReadFile("../../docs/alerts.yml"))))
	names := regexp.MustCompile(`\b(ackq|messaging)_\w+`).FindAllString(rule, -1)
	store := must(offset.OpenFile(t.TempDir() + "/offsets"))
	defer func() { _ = store.Close() }()
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		svc := must(service.New(t.Context(), service.Config{
			URLs: []string{b.URL}, Dialer: broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.DiscardHandler)}, Telemetry: exporter.New(), NoSignals: true,
		}))
		defer func() { _ = svc.Close() }()
		cfg := stream.Config{Stream: "events", Options: stream.Options{Partitions: 2}, Group: "billing", Store: store}
		svc.HandleStream(cfg, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
		go func() { _ = svc.Run(t.Context()) }()
		time.Sleep(2 * time.Second)
		series := regexp.MustCompile(`(?m)^ackq_partition_owned\{.* 1$`).FindAllString(scrape(svc.ServeMux()), -1)
		if len(series) != 2 || len(names) == 0 {
			t.Fatalf("the series are %q, and the rule is %q", series, rule)
		}
		for _, name := range names {
			if !strings.Contains(series[0], name) {
				t.Errorf("%s has no %s", series[0], name)
			}
		}
	})
}
