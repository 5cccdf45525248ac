package prefetch_test

import (
	"context"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
)

// start connects to a new embedded broker. The deadline makes a broken example
// fail rather than hang.
func start() (ctx context.Context, conn *broker.Conn, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	b := ackqtest.NewBroker()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	return ctx, conn, func() {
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
