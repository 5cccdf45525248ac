package telemetry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
)

func (o *observer) send(ctx context.Context, m observe.Outgoing) (map[string]string, func(error)) {
	began, options := time.Now(), []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindProducer)}
	if m.Relayed { // the message keeps the context that it was created with
		ctx, options = o.continueTrace(ctx, m.Headers, trace.SpanKindClient)
	}
	labels := withServer(ctx, operation("send"))
	ctx, span := o.startSending(ctx, "send", &m, append(options, trace.WithAttributes(labels...))...)
	var headers map[string]string
	if !m.Relayed {
		headers = o.inject(ctx, &m)
	}
	labels = append(labels, semconv.MessagingDestinationName(o.sendLabel(&m)))
	return headers, func(err error) {
		if err != nil {
			labels = append(labels, markFailed(span, sendErrorType(err), err))
		}
		span.End()
		with := metric.WithAttributes(labels...)
		o.metrics.sent.Add(ctx, 1, with)
		o.metrics.operation.Record(ctx, time.Since(began).Seconds(), with)
	}
}

func (o *observer) enqueue(ctx context.Context, m observe.Outgoing) (map[string]string, func(error)) {
	ctx, span := o.startSending(ctx, "create", &m, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(operation("create")...))
	return o.inject(ctx, &m), func(err error) {
		if err != nil {
			markFailed(span, sendErrorType(err), err)
		}
		span.End()
	}
}

func (o *observer) startSending(ctx context.Context, op string, m *observe.Outgoing, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	attrs := append(messageAttributes(&m.Message, m.RoutingKey), semconv.MessagingDestinationName(sendDestination(m)))
	if toTemporary(m) {
		attrs = append(attrs, semconv.MessagingDestinationTemporary(true))
	}
	return o.tracer.Start(ctx, op+" "+o.sendLabel(m), append(options, trace.WithAttributes(attrs...))...)
}

// inject returns the trace headers for ctx. A forwarded message still has its sender's trace
// headers. Those that ctx has no value for are emptied, so that the two contexts do not mix.
func (o *observer) inject(ctx context.Context, m *observe.Outgoing) map[string]string {
	headers, propagator := propagation.MapCarrier{}, o.propagator()
	if propagator.Inject(ctx, headers); len(headers) == 0 {
		return nil
	}
	for _, name := range propagator.Fields() {
		if _, set := headers[name]; !set && m.Headers[name] != nil {
			headers[name] = ""
		}
	}
	return headers
}

func operation(name string) []attribute.KeyValue {
	return append(make([]attribute.KeyValue, 0, 12),
		semconv.MessagingSystemRabbitMQ, semconv.MessagingOperationName(name), semconv.MessagingOperationTypeKey.String(name))
}

func sendErrorType(err error) string {
	switch {
	case errors.Is(err, publisher.ErrInvalid):
		return "invalid"
	case errors.Is(err, publisher.ErrUnroutable):
		return "unroutable"
	case errors.Is(err, publisher.ErrRefused):
		return "refused"
	case errors.Is(err, publisher.ErrUnconfirmed):
		return "unconfirmed"
	case errors.Is(err, publisher.ErrClosed):
		return "closed"
	}
	return "_OTHER"
}

// markFailed marks span, and returns the label for the metrics.
func markFailed(span trace.Span, kind string, cause error) attribute.KeyValue {
	label, text := semconv.ErrorTypeKey.String(kind), kind
	if cause != nil {
		text = fmt.Sprintf("%.1000s", fmt.Sprint(cause))
	}
	span.SetAttributes(label)
	span.SetStatus(codes.Error, validUTF8(text))
	return label
}

// validUTF8 makes text from a message safe to export: OTLP drops a whole batch over
// one string that is not UTF-8.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
