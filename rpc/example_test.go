package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/rpc"
)

func Example() {
	ctx, conn, stop := start()
	defer stop()

	server, err := rpc.NewServer(ctx, conn, rpc.ServerConfig{})
	check(err)
	defer run(ctx, conn, "shout", server.Wrap(func(ctx context.Context, e *envelope.Envelope) error {
		return rpc.Reply(ctx, e, envelope.Message{Body: []byte(strings.ToUpper(string(e.Body)))})
	}))()

	client, err := rpc.NewClient(ctx, conn, rpc.ClientConfig{})
	check(err)
	reply, err := client.Call(ctx, "shout", envelope.Message{Body: []byte("hello")})
	check(err)
	fmt.Printf("%s\n", reply.Body)
	check(client.Close(ctx))
	// Output: HELLO
}

func ExampleJSON() {
	ctx, conn, stop := start()
	defer stop()

	server, err := rpc.NewServer(ctx, conn, rpc.ServerConfig{})
	check(err)
	defer run(ctx, conn, "prices", server.Wrap(rpc.JSON(func(_ context.Context, _ *envelope.Envelope, item string) (int, error) {
		if item != "tea" {
			return 0, retry.Permanent(fmt.Errorf("we do not sell %s", item))
		}
		return 250, nil
	})))()

	client, err := rpc.NewClient(ctx, conn, rpc.ClientConfig{})
	check(err)
	for _, item := range []string{"tea", "soup"} {
		cents, err := rpc.CallJSON[int](ctx, client, "prices", item)
		if remote := (*rpc.RemoteError)(nil); errors.As(err, &remote) {
			fmt.Println(remote.Text)
			continue
		}
		check(err)
		fmt.Println(item, "costs", cents)
	}
	check(client.Close(ctx))
	// Output:
	// tea costs 250
	// we do not sell soup
}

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

// run consumes a queue until stop is called.
func run(ctx context.Context, conn *broker.Conn, queue string, h envelope.Handler) (stop func()) {
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: queue})
	check(err)
	go func() { _ = c.Run(ctx, h) }()
	return func() { check(c.Close(ctx)) }
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
