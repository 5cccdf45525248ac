package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/telemetry"
	"github.com/ackq/ackq/transact"
)

// A scope watches a bed's Conn through OpenTelemetry.
type scope struct {
	*bed
	hooks   observe.Hooks
	spans   *tracetest.SpanRecorder
	metrics *metric.ManualReader
	pub     *publisher.Publisher
}

func newScope(b *bed) *scope {
	s := &scope{bed: b, spans: tracetest.NewSpanRecorder(), metrics: metric.NewManualReader()}
	s.hooks = telemetry.Hooks(telemetry.Config{
		TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(s.spans)),
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(s.metrics)),
	})
	conn, err := broker.Dialer{Logger: b.logs.Logger(), Hooks: s.hooks}.Dial(b.ctx, b.url)
	b.must(err)
	b.t.Cleanup(func() { _ = conn.Close() })
	b.conn = conn
	s.pub, err = publisher.New(b.ctx, conn, publisher.Config{})
	b.must(err)
	return s
}

// trace waits for these spans, in the order of their starts. They must be one trace.
func (s *scope) trace(want ...string) {
	s.t.Helper()
	rig.Eventually(s.t, "the spans have ended", func() bool { return len(s.spans.Ended()) >= len(want) })
	spans := slices.SortedFunc(slices.Values(s.spans.Ended()), func(a, b trace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	var got []string
	for _, span := range spans {
		parent := slices.IndexFunc(spans, func(p trace.ReadOnlySpan) bool { return p.SpanContext().SpanID() == span.Parent().SpanID() })
		attrs := attribute.NewSet(span.Attributes()...)
		outcome, _ := attrs.Value("ackq.outcome")
		line := fmt.Sprint(strings.ReplaceAll(span.Name(), s.queue, "Q"), " ", span.SpanKind(), " ^", parent, " ", outcome.AsString(), " ", span.Status().Description)
		if got = append(got, strings.Join(strings.Fields(line), " ")); span.SpanContext().TraceID() != spans[0].SpanContext().TraceID() {
			s.t.Errorf("%s is in another trace", line)
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the spans are\n%s", strings.Join(got, "\n"))
	}
}

// value adds up the series of a metric that have a label, such as "a=b". A histogram gives its count.
func (s *scope) value(name, label string) (sum float64) {
	var all metricdata.ResourceMetrics
	s.must(s.metrics.Collect(s.ctx, &all))
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(attrs attribute.Set, v float64) {
			if m.Name == name && strings.Contains(attrs.Encoded(attribute.DefaultEncoder()), label) {
				sum += v
			}
		}
		var points []metricdata.DataPoint[int64]
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			points = data.DataPoints
		case metricdata.Gauge[int64]:
			points = data.DataPoints
		case metricdata.Sum[float64]:
			add(data.DataPoints[0].Attributes, data.DataPoints[0].Value)
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Count))
			}
		}
		for _, p := range points {
			add(p.Attributes, float64(p.Value))
		}
	}
	return sum
}

func (s *scope) sendOne() error {
	_, err := s.pub.Send(s.ctx, s.queue, envelope.Message{})
	return err
}

func (s *scope) reaches(name, label string, want float64) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint(name, " with ", label, " is ", want), func() bool { return s.value(name, label) == want })
}

func TestOneTraceHasThePublishAndEveryAttempt(t *testing.T) {
	t.Parallel()
	s := newScope(newBed(t, "quorum"))
	s.cfg.Retry = every(0, 5)
	w := s.run(func(_ context.Context, e *envelope.Envelope) error {
		switch e.Attempt {
		case 1:
			return errBoom
		case 2:
			panic("oops")
		}
		return e.Ack()
	})
	mine := map[string]any{"mine": true}
	if s.must(s.pub.Publish(s.ctx, s.queue, envelope.Message{Headers: mine})); len(mine) != 1 {
		t.Errorf("the caller's headers became %v", mine)
	}
	s.trace("send Q producer ^-1", "process Q consumer ^0 retried boom", "process Q consumer ^0 retried panic: oops", "process Q consumer ^0 acked")

	s.reaches("messaging.client.sent.messages", "messaging.destination.name="+s.queue, 1)
	s.reaches("messaging.client.operation.duration", "messaging.operation.name=send", 1)
	s.reaches("messaging.client.consumed.messages", "messaging.destination.name="+s.queue, 3)
	s.reaches("messaging.process.duration", "error.type=retried", 2)
	s.reaches("ackq.verdicts", "ackq.outcome=acked", 1)
	s.reaches("ackq.consumers", "ackq.state=subscribed", 1)
	s.reaches("ackq.window", "", float64(w.Status().Window))
	if got := w.Status(); got.Counters != (health.Counters{HandedOut: 3, Retried: 2, Acked: 1}) || fmt.Sprint(got.LastErr) != "panic: oops" || got.Name != s.queue {
		t.Errorf("the status is %+v", got)
	}
	s.must(w.stop(t))
	s.reaches("ackq.consumers", "", 0)
}

func TestTraceSurvivesADeadLetterAReplayAndTheOutbox(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		s := newScope(v.bed)
		store, err := v.db.newStore(v.ctx, transact.Config{Hooks: s.hooks})
		v.must(err)
		var runs atomic.Int32
		v.run(store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			switch runs.Add(1) {
			case 1:
				return e.DeadLetter(errBoom)
			case 2:
				return errors.Join(store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: v.queue}), e.Ack())
			}
			return e.Ack()
		}))
		v.relay(store, transact.RelayConfig{})
		v.must(s.sendOne())
		v.holds(v.dlq, 1)
		dead, err := dlx.New(v.ctx, v.conn, dlx.Config{Queue: v.queue})
		v.must(err)
		_, err = dead.Replay(v.ctx, dlx.Filter{})
		v.must(err)
		s.trace("send Q producer ^-1", "process Q consumer ^0 dead-lettered boom", "process Q consumer ^0 acked",
			"create Q producer ^2", "send Q client ^3", "process Q consumer ^3 acked")
	})
}

func TestTelemetryOfAStreamReadWithNext(t *testing.T) {
	t.Parallel()
	s := newScope(newBed(t, "stream"))
	c := newCreekOn(s.bed, stream.Options{})
	s.must(s.pub.Publish(s.ctx, s.queue, envelope.Message{}))
	c.cfg.Group = "g"
	e := c.take(c.reader(), 1)[0]
	s.reaches("ackq.in_flight", "messaging.consumer.group.name=g", 1)
	s.reaches("messaging.client.consumed.messages", "messaging.operation.name=receive", 1)
	c.ack(e)
	s.reaches("ackq.in_flight", "", 0)
	if spans := s.spans.Ended(); spans[1].Links()[0].SpanContext.SpanID() != spans[0].SpanContext().SpanID() {
		t.Errorf("%q is not linked to %q", spans[1].Name(), spans[0].Name())
	}
}

func TestTelemetryOfTrouble(t *testing.T) {
	s := newScope(newBed(t, "classic"))
	s.fill(0)
	_ = s.pub.Publish(s.ctx, s.queue+".missing", envelope.Message{})
	_, _ = s.pub.Send(s.ctx, strings.Repeat("k", 300), envelope.Message{})
	s.reaches("messaging.client.sent.messages", "error.type=unroutable", 1)
	s.reaches("messaging.client.sent.messages", "error.type=invalid", 1)
	s.proxy.Cut()
	s.reaches("ackq.reconnects", "", 2)

	s.reaches("ackq.blocked.time", "", 0)
	lift := mq.Alarm(t)
	s.must(s.sendOne())
	rig.Eventually(t, "blocked time is counted during the alarm", func() bool { return s.value("ackq.blocked.time", "") > 0 })
	s.must(s.sendOne()) // the first may have got through
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	if s.pub.Close(ended) == nil || s.value("messaging.client.sent.messages", "error.type=unconfirmed") == 0 {
		t.Error("what Close gave up on was not counted by the time that it returned")
	}
	lift()
	rig.Eventually(t, "it has stopped growing", func() bool {
		before := s.value("ackq.blocked.time", "")
		return s.value("ackq.blocked.time", "") == before
	})
}
