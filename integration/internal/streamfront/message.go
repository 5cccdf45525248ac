package streamfront

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/wire"
)

const filterHeader = "x-stream-filter-value"

// rules are those of RabbitMQ 4.2 and later.
func rules() amqp10.Rules { return amqp10.Rules{JoinsData: true, QueueAddress: true, FrameMax: 131072} }

// toEntry converts a message that came over AMQP. Like toMessage, it keeps
// the IDs, the type, the body and the headers, which must be strings.
func toEntry(m server.Message) entry {
	p := m.Properties
	to := amqp.Publishing{
		MessageId: p.MessageID, CorrelationId: p.CorrelationID, Type: p.Type, DeliveryMode: p.DeliveryMode, Headers: amqp.Table{}, Body: m.Body,
	}
	for _, f := range p.Headers {
		text, isText := f.Text()
		if to.Headers[f.Name] = text; !isText {
			panic(notText(f.Name))
		}
	}
	data, err := rules().Encode(&to, amqp10.Route{Exchange: m.Exchange, Key: m.RoutingKey})
	if err != nil {
		panic(fmt.Sprint("streamfront: ", err))
	}
	filterValue, _ := to.Headers[filterHeader].(string)
	return entry{string(data), filterValue}
}

// toMessage converts a message that came over the stream protocol.
func toMessage(stream string, e entry) server.Message {
	var d amqp.Delivery
	rules().Decode(&d, stream, []byte(e.data))
	p := wire.Properties{MessageID: d.MessageId, CorrelationID: d.CorrelationId, Type: d.Type, DeliveryMode: d.DeliveryMode}
	for name, value := range d.Headers {
		text, isText := value.(string)
		if p.Headers = p.Headers.With(name, wire.String(text)); !isText {
			panic(notText(name))
		}
	}
	return server.Message{Exchange: d.Exchange, RoutingKey: d.RoutingKey, Properties: p, Body: d.Body}
}

func notText(header string) string {
	return fmt.Sprintf("streamfront: header %q is not a string, and only those are implemented", header)
}
