package header

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/topology"
)

// A new message leaves this much of its frame, and this many headers, for what
// ackq and the broker add later. The broker does not check that its additions
// fit, and a message that outgrows its frame disconnects every Go consumer.
const (
	reservedBytes   = 4096
	reservedEntries = 64
)

// Publishing fills p from m, or says which field cannot be sent. Only the body
// is shared with m.
func Publishing(p *amqp.Publishing, m *envelope.Message, frameMax int) error {
	for _, f := range [...]struct{ name, value string }{
		{"ID", m.ID}, {"ContentType", m.ContentType}, {"ContentEncoding", m.ContentEncoding},
		{"CorrelationID", m.CorrelationID}, {"ReplyTo", m.ReplyTo},
		{"Type", m.Type}, {"AppID", m.AppID}, {"UserID", m.UserID},
	} {
		if err := field.CheckName(f.name, f.value); err != nil {
			return err
		}
	}
	*p = amqp.Publishing{
		Body: m.Body, MessageId: m.ID, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, Type: m.Type, AppId: m.AppID, UserId: m.UserID,
		Timestamp: m.Timestamp, Priority: m.Priority, DeliveryMode: amqp.Persistent,
	}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if m.TTL < 0 || m.TTL > topology.MaxDelay {
		return fmt.Errorf("TTL is %v; use 0 for no limit, or at most 8 years", m.TTL)
	} else if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(topology.Millis(m.TTL), 10)
	}
	if len(m.Headers) == 0 {
		return nil
	}
	if limit := field.MaxEntries - reservedEntries; len(m.Headers) > limit {
		return fmt.Errorf("there are %d Headers; the limit is %d", len(m.Headers), limit)
	}
	var err error
	if p.Headers, err = field.Encode("Headers", m.Headers, frameMax-min(reservedBytes, frameMax/2)-field.FrameSize(p)); err != nil {
		return err
	}
	for k, v := range p.Headers {
		if _, ours := m.Headers[k].(partitionKey); ours {
			continue
		}
		if err := checkHeader(k, v); err != nil {
			return fmt.Errorf("Headers[%q] %w", k, err) //nolint:staticcheck // the name of a field
		}
	}
	return nil
}

func checkHeader(key string, v any) error {
	if strings.HasPrefix(key, prefix) {
		return errors.New(`would never reach a handler: names that start with "ackq-" are ackq's; rename it`)
	}
	if key == "CC" || key == "BCC" {
		keys, ok := v.([]any)
		if !ok || slices.ContainsFunc(keys, func(k any) bool { s, ok := k.(string); return !ok || len(s) > field.MaxName }) {
			return errors.New("holds further routing keys for the broker, so it must be a []string of them")
		}
	}
	return nil
}
