package telemetry

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/observe"
)

// A span's attribute has the whole destination, in the form that the conventions for RabbitMQ
// give. The span's name and the metrics leave out a routing key that may be new each time.

const defaultExchange = "amq.default"

// sendDestination is exchange:key, without the parts that are empty.
func sendDestination(m *observe.Outgoing) string {
	return cmp.Or(join(m.Exchange, m.RoutingKey), defaultExchange)
}

// receiveDestination is exchange:key:queue for one message, and the queue for a batch.
func receiveDestination(queue string, batch []*envelope.Envelope) string {
	if len(batch) != 1 {
		return validUTF8(queue)
	} else if batch[0].RoutingKey == queue {
		return join(batch[0].Exchange, queue)
	}
	return join(batch[0].Exchange, batch[0].RoutingKey, queue)
}

func join(parts ...string) string {
	return validUTF8(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":"))
}

// sendLabel is the exchange, or the queue that the key names on the default exchange.
func (o *observer) sendLabel(m *observe.Outgoing) string {
	switch {
	case m.Exchange != "" || m.RoutingKey == "":
		return o.metrics.exchanges.label(cmp.Or(m.Exchange, defaultExchange))
	case toTemporary(m):
		return "(temporary)"
	}
	return o.targets.label(m.RoutingKey)
}

// toTemporary reports whether m goes to a queue that the broker named, such as a reply queue.
func toTemporary(m *observe.Outgoing) bool {
	return m.Exchange == "" && strings.HasPrefix(m.RoutingKey, "amq.")
}

// withServer adds the broker's address, which is one of those in the Conn's URLs.
func withServer(ctx context.Context, attrs []attribute.KeyValue) []attribute.KeyValue {
	if s, ok := link.ServerOf(ctx); ok {
		return append(attrs, semconv.ServerAddress(validUTF8(s.Host)), semconv.ServerPort(s.Port))
	}
	return attrs
}
