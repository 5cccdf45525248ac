package broker_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
)

func connect() (context.Context, *broker.Conn) {
	ctx := context.Background()
	conn, err := broker.Dial(ctx, "amqp://localhost")
	check(err)
	return ctx, conn
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleDial() {
	// The context bounds the wait for a broker that is still starting.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := broker.Dial(ctx, "amqp://localhost")
	check(err)
	defer conn.Close()
}

func ExampleDial_failover() {
	conn, err := broker.Dial(context.Background(), "amqp://rabbit-1", "amqp://rabbit-2", "amqp://rabbit-3")
	check(err)
	defer conn.Close()
}

func ExampleDialer_clientCertificate() {
	cert, err := tls.LoadX509KeyPair("client.pem", "client.key")
	check(err)
	dialer := broker.Dialer{TLS: &tls.Config{Certificates: []tls.Certificate{cert}}}

	// EXTERNAL logs in as the certificate's subject, with no password.
	conn, err := dialer.Dial(context.Background(), "amqps://rabbit?auth_mechanism=external")
	check(err)
	defer conn.Close()
}

func ExampleDialer_credentials() {
	dialer := broker.Dialer{
		// Called for every attempt, so a reconnect picks up a rotated password.
		Credentials: func(context.Context) (string, string, error) {
			password, err := os.ReadFile("/run/secrets/rabbitmq")
			return "billing", string(password), err
		},
	}
	conn, err := dialer.Dial(context.Background(), "amqp://localhost")
	check(err)
	defer conn.Close()
}

func ExampleConn_DeclareExchange() {
	ctx, conn := connect()
	defer conn.Close()

	check(conn.DeclareExchange(ctx, "orders", broker.ExchangeOptions{Type: broker.Topic}))
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{
		Bindings: []broker.Binding{{Exchange: "orders", Key: "order.*"}},
	}))
}

func ExampleConn_DeclareQueue() {
	ctx, conn := connect()
	defer conn.Close()

	// A quorum queue, with payments.dlx and payments.dlq, that refuses publishes when full.
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{MaxLength: 100_000}))
}

func ExampleConn_DeclareQueue_priority() {
	ctx, conn := connect()
	defer conn.Close()

	check(conn.DeclareQueue(ctx, "reports", broker.QueueOptions{Type: broker.Classic, MaxPriority: 3}))
}

func ExampleConn_DeclareQueue_broadcast() {
	ctx, conn := connect()
	defer conn.Close()

	// Each process has a queue of its own, which goes when it does.
	check(conn.DeclareExchange(ctx, "prices", broker.ExchangeOptions{Type: broker.Fanout}))
	check(conn.DeclareQueue(ctx, "prices."+uuid.NewString(), broker.QueueOptions{
		Exclusive: true,
		Bindings:  []broker.Binding{{Exchange: "prices"}},
	}))
}

func ExampleConn_Status() {
	_, conn := connect()
	defer conn.Close()

	switch s := conn.Status(); {
	case !s.Connected:
		fmt.Println("reconnecting:", s.Err)
	case s.Blocked != "":
		fmt.Println("publishing is blocked:", s.Blocked)
	default:
		fmt.Println("healthy")
	}
}

func ExampleConn_WithChannel() {
	ctx, conn := connect()
	defer conn.Close()

	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		return ch.QueueUnbind("payments", "refund.*", "orders", nil)
	}))
}
