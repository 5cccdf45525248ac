package broker_test

import (
	"context"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// start connects to a new embedded broker. The deadline makes a broken example
// fail rather than hang.
func start() (ctx context.Context, b *ackqtest.Broker, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	b = ackqtest.NewBroker()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	return ctx, b, conn, func() {
		_ = conn.Close()
		b.Close()
		cancel()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// send publishes a message for each body.
func send(ctx context.Context, conn *broker.Conn, exchange, key string, bodies ...string) {
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: exchange})
	check(err)
	for _, body := range bodies {
		check(pub.Publish(ctx, key, envelope.Message{Body: []byte(body)}))
	}
	check(pub.Close(ctx))
}

// readSecret stands in for a secret store.
func readSecret(context.Context) (string, error) { return "guest", nil }
