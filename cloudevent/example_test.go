package cloudevent_test

import (
	"context"
	"fmt"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/ackq/ackq/cloudevent"
	"github.com/ackq/ackq/envelope"
)

type order struct{ Cents int64 }

func orderPaid() event.Event {
	ev := event.New()
	ev.SetID("7")
	ev.SetSource("/shop")
	ev.SetType("order.paid")
	_ = ev.SetData(event.ApplicationJSON, order{Cents: 250})
	return ev
}

func ExampleBinary() {
	m, _ := cloudevent.Binary(orderPaid())
	fmt.Println(m.Headers)
	fmt.Println(m.ContentType, string(m.Body))
	// Output:
	// map[cloudEvents:id:7 cloudEvents:source:/shop cloudEvents:specversion:1.0 cloudEvents:type:order.paid]
	// application/json {"Cents":250}
}

func ExampleStructured() {
	m, _ := cloudevent.Structured(orderPaid())
	fmt.Println(m.ContentType)
	fmt.Println(string(m.Body))
	// Output:
	// application/cloudevents+json; charset=utf-8
	// {"specversion":"1.0","id":"7","source":"/shop","type":"order.paid","datacontenttype":"application/json","data":{"Cents":250}}
}

func ExampleFromMessage() {
	ev, err := cloudevent.FromMessage(envelope.Message{
		Headers: map[string]any{"ce-specversion": "1.0", "ce-id": "7", "ce-source": "/shop", "ce-type": "order.paid"},
		Body:    []byte(`{"Cents":250}`),
	})
	fmt.Println(ev.Type(), string(ev.Data()), err)
	// Output: order.paid {"Cents":250} <nil>
}

func ExampleJSON() {
	handle := cloudevent.JSON(func(_ context.Context, e *envelope.Envelope, ev event.Event, o order) error {
		fmt.Println(ev.Source(), "was paid", o.Cents)
		return e.Ack()
	})

	m, _ := cloudevent.Structured(orderPaid())
	_ = handle(context.Background(), &envelope.Envelope{Message: m})
	// Output: /shop was paid 250
}

func ExampleHandler() {
	handle := cloudevent.Handler(func(_ context.Context, e *envelope.Envelope, _ event.Event) error { return e.Ack() })

	e := &envelope.Envelope{Message: envelope.Message{Body: []byte(`{"specversion":"1.0","source":"/shop","type":"ping"}`)}}
	_ = handle(context.Background(), e)
	fmt.Println(e.Verdict().Outcome, e.Verdict().Cause)
	// Output: dead-lettered cloudevent: invalid event: id: MUST be a non-empty string
}

func ExampleRouteByType() {
	var mux envelope.Mux
	mux.HandleType("order.paid", cloudevent.JSON(func(_ context.Context, e *envelope.Envelope, _ event.Event, o order) error {
		fmt.Println("paid", o.Cents)
		return e.Ack()
	}))
	handle := cloudevent.RouteByType(mux.Serve)

	body := `{"specversion":"1.0","id":"7","source":"/shop","type":"order.paid","data":{"cents":250}}`
	_ = handle(context.Background(), &envelope.Envelope{Message: envelope.Message{Body: []byte(body)}})
	// Output: paid 250
}
