package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
)

// maxLabelValues is how many exchanges, queues and groups each get a label of their own.
const maxLabelValues = 100

// otherLabel stands for all the names beyond those.
const otherLabel = "(other)"

// durationBuckets are the buckets that the conventions advise.
var durationBuckets = metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)

type metrics struct {
	sent, consumed, verdicts, dropped, losses, reconnects metric.Int64Counter
	operation, process                                    metric.Float64Histogram
	inFlight, window, consumers, waiting                  metric.Int64ObservableGauge
	partitionOwned, partitionBacklog, streamLag           metric.Int64ObservableGauge
	blockedTime                                           metric.Float64ObservableCounter

	exchanges, queues, groups labelLimiter

	mu      sync.Mutex
	running map[*runningSource]bool
	blocks  int // sockets that are blocked now
	since   time.Time
	blocked time.Duration // before since
}

type runningSource struct {
	source
	status func() health.Status
}

func newMetrics(meter metric.Meter) *metrics {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), durationBuckets)
		errs = append(errs, err)
		return h
	}
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	m := &metrics{
		sent:       counter("messaging.client.sent.messages", "{message}", "Number of messages producer attempted to send to the broker."),
		consumed:   counter("messaging.client.consumed.messages", "{message}", "Number of messages that were delivered to the application."),
		operation:  histogram("messaging.client.operation.duration", "Duration of messaging operation initiated by a producer or consumer client."),
		process:    histogram("messaging.process.duration", "Duration of processing operation."),
		verdicts:   counter("ackq.verdicts", "{verdict}", "Verdicts that were accepted, by outcome."),
		dropped:    counter("ackq.dropped", "{message}", "Messages that were lost: dead letters with nowhere to go, and failures or a shutdown in Auto mode."),
		losses:     counter("ackq.losses", "{loss}", "Times that the broker was found to have removed messages, or deleted a queue."),
		reconnects: counter("ackq.reconnects", "{reconnect}", "Sockets that were lost and replaced."),
		inFlight:   gauge("ackq.in_flight", "{message}", "Messages that are being handled, or have arrived and wait for that."),
		window:     gauge("ackq.window", "{message}", "Messages with no verdict that may be held at present."),
		consumers:  gauge("ackq.consumers", "{consumer}", "Consumers and stream readers, by state."),
		waiting:    gauge("ackq.waiting", "{consumer}", "Consumers and stream readers that hold messages back, by what they wait for."),
		running:    map[*runningSource]bool{},
	}
	m.partitionOwned = gauge("ackq.partition.owned", "{partition}", "1 if this process has the partition, and otherwise 0.")
	m.partitionBacklog = gauge("ackq.partition.backlog", "{message}", "Messages that wait in a partition or have no verdict yet. Only its owner reports it.")
	m.streamLag = gauge("ackq.stream.lag", "{message}", "Messages in a stream's partition that have no verdict yet, read or not. Only its reader reports it.")
	var err error
	m.blockedTime, err = meter.Float64ObservableCounter("ackq.blocked.time", metric.WithUnit("s"), metric.WithDescription("Time for which the broker has blocked publishing."))
	_, registerErr := meter.RegisterCallback(m.observe, m.inFlight, m.window, m.consumers, m.waiting, m.partitionOwned, m.partitionBacklog, m.streamLag, m.blockedTime)
	if err := errors.Join(append(errs, err, registerErr)...); err != nil {
		otel.Handle(err)
	}
	m.reconnects.Add(context.Background(), 0)
	return m
}

// A labelLimiter bounds the number of values of a label, for a program that generates names at run time.
type labelLimiter struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (n *labelLimiter) label(name string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.seen[name] {
		if len(n.seen) == maxLabelValues {
			return otherLabel
		} else if n.seen == nil {
			n.seen = map[string]bool{}
		}
		n.seen[name] = true
	}
	return validUTF8(name)
}

// A source is an observe.Source converted to labels.
type source struct {
	name   string
	labels []attribute.KeyValue
}

func (m *metrics) source(from observe.Source) source {
	s := source{name: "(temporary)"}
	if !from.Temporary {
		s.name = m.queues.label(from.Name)
	}
	if s.labels = append(s.labels, semconv.MessagingDestinationName(s.name)); from.Group != "" {
		s.labels = append(s.labels, semconv.MessagingConsumerGroupName(m.groups.label(from.Group)))
	}
	return s
}

// isOther reports that s stands for several queues, whose partitions' numbers would mix.
func (s source) isOther() bool {
	return slices.ContainsFunc(s.labels, func(label attribute.KeyValue) bool { return label.Value.AsString() == otherLabel })
}

func (s source) with(label attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(slices.Clip(s.labels), label)...)
}

func (m *metrics) verdict(from observe.Source, v envelope.Verdict) {
	m.verdicts.Add(context.Background(), 1, m.source(from).with(outcomeKey.String(v.Outcome.String())))
}

func (m *metrics) drop(from observe.Source, n int) {
	m.dropped.Add(context.Background(), int64(n), metric.WithAttributes(m.source(from).labels...))
}

func (m *metrics) loss(from observe.Source, _ error) {
	m.losses.Add(context.Background(), 1, metric.WithAttributes(m.source(from).labels...))
}

func (m *metrics) start(from observe.Source, status func() health.Status) func() {
	r := &runningSource{m.source(from), status}
	// Start each series at 0. Otherwise an alert on an increase would miss the first dead letter.
	for outcome := envelope.Acked; outcome <= envelope.DeadLettered; outcome++ {
		m.verdicts.Add(context.Background(), 0, r.with(outcomeKey.String(outcome.String())))
	}
	m.drop(from, 0)
	m.losses.Add(context.Background(), 0, metric.WithAttributes(r.labels...))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running[r] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.running, r)
	}
}

func (m *metrics) reconnect() { m.reconnects.Add(context.Background(), 1) }

func (m *metrics) block(string) func() {
	m.changeBlocks(1)
	return func() { m.changeBlocks(-1) }
}

// changeBlocks returns the time for which any socket has been blocked so far.
func (m *metrics) changeBlocks(by int) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.blocks > 0 {
		m.blocked += now.Sub(m.since)
	}
	m.blocks, m.since = m.blocks+by, now
	return m.blocked
}

// observe adds up the consumers that share their labels.
func (m *metrics) observe(_ context.Context, o metric.Observer) error {
	o.ObserveFloat64(m.blockedTime, m.changeBlocks(0).Seconds())
	m.mu.Lock()
	all := slices.Collect(maps.Keys(m.running))
	m.mu.Unlock()

	type total struct {
		source
		inFlight, window int
		states           map[health.State]int64
		waits            map[string]int64
		partitions       partitionTotals
		lags             lagTotals
	}
	totals := map[attribute.Distinct]*total{}
	for _, r := range all {
		set, s := attribute.NewSet(slices.Clone(r.labels)...), r.status()
		t := totals[set.Equivalent()]
		if t == nil {
			t = &total{source: r.source, states: map[health.State]int64{}, waits: map[string]int64{}, lags: lagTotals{}}
			totals[set.Equivalent()] = t
		}
		t.inFlight += s.Active + s.Waiting
		t.window += s.Window
		t.partitions.add(s.Group)
		t.lags.add(s.Lag)
		if t.states[s.State]++; s.WaitingFor != "" {
			t.waits[s.WaitingFor]++
		}
	}
	for _, t := range totals {
		o.ObserveInt64(m.inFlight, int64(t.inFlight), metric.WithAttributes(t.labels...))
		o.ObserveInt64(m.window, int64(t.window), metric.WithAttributes(t.labels...))
		m.observePartitions(o, t.source, t.partitions)
		m.observeLags(o, t.source, t.lags)
		for state, n := range t.states {
			o.ObserveInt64(m.consumers, n, t.with(attribute.String("ackq.state", state.String())))
		}
		for reason, n := range t.waits {
			o.ObserveInt64(m.waiting, n, t.with(attribute.String("ackq.waiting_for", reason)))
		}
	}
	return nil
}
