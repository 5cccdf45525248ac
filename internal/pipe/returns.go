package pipe

import (
	"bytes"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// markReturned marks the Item that r belongs to. A return has no sequence number,
// and IDs may repeat or be empty, so it compares the content. Among equal Items it
// does not matter which is marked.
func (s *sender) markReturned(r amqp.Return) {
	var found *Item
	for _, it := range s.inFlight {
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

// returnIsAmbiguous reports whether the Item must wait, because its return would look
// like that of an Item in flight. BCC affects routing, but a return does not have it.
func (s *sender) returnIsAmbiguous(it *Item) bool {
	s.sawBCC = s.sawBCC || hasBCC(it)
	return s.sawBCC && slices.ContainsFunc(s.inFlight, func(other *Item) bool {
		return other.Message.MessageId == it.Message.MessageId && (hasBCC(it) || hasBCC(other))
	})
}

func hasBCC(it *Item) bool { return it.Message.Headers["BCC"] != nil }
