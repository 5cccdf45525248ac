package publisher_test

import (
	"context"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
)

// start connects to a new embedded broker that has the queue "payments". The
// deadline makes a broken example fail rather than hang.
func start() (ctx context.Context, b *ackqtest.Broker, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	b = ackqtest.NewBroker()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))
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
