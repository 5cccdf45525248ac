package telemetry

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
)

const (
	attemptKey = attribute.Key("ackq.attempt")
	outcomeKey = attribute.Key("ackq.outcome")
)

func (o *observer) handle(ctx context.Context, from observe.Source, batch []*envelope.Envelope) (context.Context, func(error)) {
	began, source := time.Now(), o.metrics.source(from)
	labels := append(withServer(ctx, operation("process")), source.labels...)
	options := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), trace.WithNewRoot()}
	if len(batch) == 1 {
		ctx, options = o.continueTrace(ctx, batch[0].Headers, trace.SpanKindConsumer)
		options = append(options, trace.WithAttributes(envelopeAttributes(batch[0])...))
	} else {
		options = append(options, o.links(batch)...)
	}
	ctx, span := o.tracer.Start(ctx, "process "+source.name, append(options, trace.WithAttributes(labels...), fullNames(from, batch))...)
	o.metrics.consumed.Add(ctx, int64(len(batch)), metric.WithAttributes(labels...))

	return ctx, func(err error) {
		failure := envelope.Verdict{Cause: err}
		for _, e := range batch {
			v := e.Verdict()
			if len(batch) == 1 && v.Outcome != envelope.Undecided {
				span.SetAttributes(outcomeKey.String(v.Outcome.String()))
			}
			if v.Outcome == envelope.Retried || v.Outcome == envelope.DeadLettered || v.Cause != nil {
				failure = envelope.Verdict{Outcome: v.Outcome, Cause: cmp.Or(v.Cause, err)}
			}
		}
		if failure.Outcome != envelope.Undecided {
			labels = append(labels, markFailed(span, failure.Outcome.String(), failure.Cause))
		} else if err != nil {
			labels = append(labels, markFailed(span, "_OTHER", err))
		}
		span.End()
		o.metrics.process.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(labels...))
	}
}

func (o *observer) receive(ctx context.Context, from observe.Source, batch []*envelope.Envelope, since time.Time) {
	source := o.metrics.source(from)
	labels := append(withServer(ctx, operation("receive")), source.labels...)
	options := slices.Concat(o.links(batch), []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(since), trace.WithAttributes(labels...), fullNames(from, batch),
	})
	ctx, span := o.tracer.Start(ctx, "receive "+source.name, options...)
	span.End()
	with := metric.WithAttributes(labels...)
	o.metrics.consumed.Add(ctx, int64(len(batch)), with)
	o.metrics.operation.Record(ctx, time.Since(since).Seconds(), with)
}

// fullNames gives a span the real names, in place of the metrics' labels.
func fullNames(from observe.Source, batch []*envelope.Envelope) trace.SpanStartOption {
	attrs := []attribute.KeyValue{semconv.MessagingDestinationName(receiveDestination(from.Name, batch))}
	if from.Group != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(from.Group))
	}
	if from.Temporary {
		attrs = append(attrs, semconv.MessagingDestinationTemporary(true))
	}
	return trace.WithAttributes(attrs...)
}

// continueTrace makes the message's trace context the parent. It never uses a span in
// ctx: that is the span of Run, and would put every message into one trace.
func (o *observer) continueTrace(ctx context.Context, headers map[string]any, kind trace.SpanKind) (context.Context, []trace.SpanStartOption) {
	ctx = o.propagator().Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), carrier(headers))
	options := []trace.SpanStartOption{trace.WithSpanKind(kind)}
	if created := trace.SpanContextFromContext(ctx); created.IsValid() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: created}))
	}
	return ctx, options
}

func (o *observer) links(batch []*envelope.Envelope) []trace.SpanStartOption {
	links := make([]trace.Link, len(batch))
	for i, e := range batch {
		links[i] = trace.LinkFromContext(o.Extract(context.Background(), e), envelopeAttributes(e)...)
	}
	if len(batch) == 1 {
		return []trace.SpanStartOption{trace.WithLinks(links...), trace.WithAttributes(links[0].Attributes...)}
	}
	return []trace.SpanStartOption{trace.WithLinks(links...), trace.WithAttributes(semconv.MessagingBatchMessageCount(len(batch)))}
}

func envelopeAttributes(e *envelope.Envelope) []attribute.KeyValue {
	attrs := append(messageAttributes(&e.Message, e.RoutingKey), attemptKey.Int(e.Attempt))
	if e.Stream != "" {
		attrs = append(attrs, semconv.MessagingDestinationPartitionID(strconv.Itoa(e.Partition)), attribute.Int64("ackq.offset", e.Offset))
	}
	return attrs
}

func messageAttributes(m *envelope.Message, routingKey string) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 7), semconv.MessagingMessageBodySize(len(m.Body)))
	add := func(key attribute.Key, value string) {
		if value != "" {
			attrs = append(attrs, key.String(validUTF8(value)))
		}
	}
	add(semconv.MessagingMessageIDKey, m.ID)
	add(semconv.MessagingMessageConversationIDKey, m.CorrelationID)
	add(semconv.MessagingRabbitMQDestinationRoutingKeyKey, routingKey)
	return attrs
}
