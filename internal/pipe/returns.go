package pipe

import (
	"bytes"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// match marks the Item that r gives back. A return has no sequence number, and
// IDs may repeat or be empty, so it goes by content: Items that are alike in
// every way can stand in for each other.
func (s *sender) match(r amqp.Return) {
	var found *Item
	for _, it := range s.flight {
		if it == nil || it.returned || !it.Mandatory || it.Message.MessageId != r.MessageId ||
			it.Key != r.RoutingKey || it.Exchange != r.Exchange || !bytes.Equal(it.Message.Body, r.Body) {
			continue
		}
		if sameProperties(&it.Message, &r) {
			found = it
			break
		}
		if found == nil { // the broker may have added or removed a header
			found = it
		}
	}
	if found != nil {
		found.returned = true
	}
}

func sameProperties(m *amqp.Publishing, r *amqp.Return) bool {
	return m.CorrelationId == r.CorrelationId && m.ReplyTo == r.ReplyTo && m.Type == r.Type && m.AppId == r.AppId &&
		m.UserId == r.UserId && m.ContentType == r.ContentType && m.ContentEncoding == r.ContentEncoding &&
		m.Expiration == r.Expiration && m.Priority == r.Priority && m.DeliveryMode == r.DeliveryMode &&
		m.Timestamp.Unix() == r.Timestamp.Unix() && maps.EqualFunc(m.Headers, r.Headers, field.Equal)
}

// mistakable reports whether it must wait, because its return could not be told
// from that of an Item in flight. BCC decides the route, and is not returned.
func (s *sender) mistakable(it *Item) bool {
	s.sawBCC = s.sawBCC || hasBCC(it)
	return s.sawBCC && slices.ContainsFunc(s.flight, func(other *Item) bool {
		return other.Message.MessageId == it.Message.MessageId && (hasBCC(it) || hasBCC(other))
	})
}

func hasBCC(it *Item) bool { return it.Message.Headers["BCC"] != nil }
