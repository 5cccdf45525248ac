package observe_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
)

func ExampleHooks() {
	b := ackqtest.NewBroker()
	defer b.Close()
	ctx := context.Background()

	conn, err := broker.Dialer{Hooks: observe.Hooks{
		Send: func(_ context.Context, m observe.Outgoing) (map[string]string, func(error)) {
			return map[string]string{"region": "eu"}, func(err error) { fmt.Println("sent to", m.RoutingKey, err == nil) }
		},
	}}.Dial(ctx, b.URL)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	if err != nil {
		log.Panic(err)
	}
	_ = pub.Publish(ctx, "nowhere", envelope.Message{})
	// Output: sent to nowhere false
}
