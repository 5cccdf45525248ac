package header

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

// Edited returns d with the body, properties and sender's headers of m, or says which cannot be sent.
// Its history, TTL and user stay those of d.
func Edited(d *amqp.Delivery, m envelope.Message, frameMax int) (*amqp.Delivery, error) {
	var p amqp.Publishing
	m.TTL, m.UserID = 0, ""
	if err := Publishing(&p, &m, frameMax); err != nil {
		return nil, err
	}
	edited := *d
	edited.Body, edited.MessageId, edited.ContentType, edited.ContentEncoding = p.Body, p.MessageId, p.ContentType, p.ContentEncoding
	edited.CorrelationId, edited.ReplyTo, edited.Type, edited.AppId = p.CorrelationId, p.ReplyTo, p.Type, p.AppId
	edited.Timestamp, edited.Priority, edited.DeliveryMode = p.Timestamp, p.Priority, p.DeliveryMode
	edited.Headers = amqp.Table{}
	for k, v := range d.Headers {
		if !isSenderHeader(k) {
			edited.Headers[k] = v
		}
	}
	for k, v := range p.Headers {
		if !isSenderHeader(k) {
			return nil, fmt.Errorf("the header %q is the broker's, and a replay does not send it; use another name", k)
		}
		edited.Headers[k] = v
	}
	return &edited, nil
}
