package amqp10

import (
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// FilterHeader is the header from which RabbitMQ takes a message's filter value.
const FilterHeader = "x-stream-filter-value"

// maxExpiration is the longest TTL that RabbitMQ accepts, in milliseconds.
const maxExpiration = 10 * 365 * 24 * 3600 * 1000

// CheckHeaders reports a header that RabbitMQ could not convert, whoever writes it. One
// that it cannot convert back would close the connection of every AMQP reader.
func CheckHeaders(headers amqp.Table) error {
	for name, v := range headers {
		if fault := headerFault(name, v); fault != "" {
			return fmt.Errorf("Headers[%q] %s", name, fault) //nolint:staticcheck // the name of a field
		}
	}
	return nil
}

func headerFault(name string, v any) string {
	switch name {
	case FilterHeader:
		if text, ok := v.(string); !ok || len(text) > maxTextHeader || !isText([]byte(text)) {
			return "is taken by RabbitMQ for the filter value, and is not text; use a string of up to 255 bytes"
		}
	case keyType:
		if text, ok := v.(string); v != nil && (!ok || len(text) > field.MaxName) {
			return "is taken by RabbitMQ for the Type, and is not a string of up to 255 bytes; set Type instead"
		}
	case keyPriority:
		if _, ok := field.Int(v); v != nil && !ok {
			return "is taken by RabbitMQ for the Priority, and is not an integer; set Priority instead"
		}
	case keyExpiration:
		if ms, err := strconv.ParseUint(field.Text(v), 10, 64); v != nil && (err != nil || ms > maxExpiration || len(field.Text(v)) > field.MaxName) {
			return "is taken by RabbitMQ for the TTL, and is not a string with up to 10 years in milliseconds; set TTL instead"
		}
	}
	if hasDecimal(v) {
		return "has a decimal in it, which a stream cannot hold; send it as a string"
	}
	return ""
}

func hasDecimal(v any) (has bool) {
	switch x := v.(type) {
	case amqp.Decimal:
		return true
	case []any:
		for _, item := range x {
			has = has || hasDecimal(item)
		}
	case amqp.Table:
		for _, item := range x {
			has = has || hasDecimal(item)
		}
	}
	return has
}

// checkSupported is CheckHeaders, and also reports those that only the broker can act on.
func checkSupported(headers amqp.Table) error {
	for name, v := range headers {
		fault := headerFault(name, v)
		switch name {
		case "CC", "BCC", keyCC:
			fault = "asks for routing, which a stream's Publisher does not do; rename it"
		case "x-amqp-1.0-properties", "x-amqp-1.0-app-properties", "x-amqp-1.0-message-annotations", "x-amqp-1.0-footer":
			fault = "is taken by RabbitMQ for an encoded part of the message; rename it"
		case FilterHeader:
			if len(field.Text(v)) > field.MaxName {
				fault = "is too long for a filter value; use up to 255 bytes"
			}
		}
		if fault != "" {
			return fmt.Errorf("Headers[%q] %s", name, fault) //nolint:staticcheck // the name of a field
		}
	}
	return nil
}
