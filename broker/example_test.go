package broker_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// A Conn outlives a network failure.
func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()

	ctx := context.Background()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))

	b.DropConnections()
	for conn.Status().Reconnects == 0 || !conn.Status().Connected {
		time.Sleep(time.Millisecond)
	}
	fmt.Println("reconnects:", conn.Status().Reconnects)
	// Output: reconnects: 1
}

func ExampleDial() {
	b := ackqtest.NewBroker()
	defer b.Close()

	// The context bounds the wait for a broker that is still starting.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := broker.Dial(ctx, b.URL)
	check(err)
	defer conn.Close()
	fmt.Println("connected:", conn.Status().Connected)
	// Output: connected: true
}

func ExampleDial_failover() {
	down, up := ackqtest.NewBroker(), ackqtest.NewBroker()
	defer down.Close()
	defer up.Close()
	down.RefuseConnections(true)

	conn, err := broker.Dial(context.Background(), down.URL, up.URL)
	check(err)
	defer conn.Close()
	fmt.Println("connected:", conn.Status().Connected)
	// Output: connected: true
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
	b := ackqtest.NewBroker()
	defer b.Close()

	dialer := broker.Dialer{
		// Called for every attempt, so a reconnect picks up a rotated password.
		Credentials: func(ctx context.Context) (string, string, error) {
			fmt.Println("reading the password")
			password, err := readSecret(ctx)
			return "guest", password, err
		},
	}
	conn, err := dialer.Dial(context.Background(), b.URL)
	check(err)
	defer conn.Close()
	fmt.Println("connected:", conn.Status().Connected)
	// Output:
	// reading the password
	// connected: true
}

func ExampleConn_DeclareExchange() {
	ctx, b, conn, stop := start()
	defer stop()

	check(conn.DeclareExchange(ctx, "orders", broker.ExchangeOptions{Type: broker.Topic}))
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{
		Bindings: []broker.Binding{{Exchange: "orders", Key: "order.*"}},
	}))

	send(ctx, conn, "orders", "order.placed", "order 42")
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Println(waiting[0].RoutingKey)
	// Output: order.placed
}

func ExampleConn_DeclareQueue() {
	ctx, b, conn, stop := start()
	defer stop()

	// A quorum queue, with payments.dlx and payments.dlq, that refuses publishes when full.
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{MaxLength: 100_000}))

	send(ctx, conn, "", "payments", "order 42")
	waiting, err := b.Messages("payments")
	check(err)
	fmt.Println(len(waiting), "waiting")
	// Output: 1 waiting
}

func ExampleConn_DeclareQueue_priority() {
	ctx, b, conn, stop := start()
	defer stop()

	// From RabbitMQ 4.0, a quorum queue needs no option: 5 and above is high.
	// A classic queue needs MaxPriority.
	check(conn.DeclareQueue(ctx, "reports", broker.QueueOptions{}))

	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	check(pub.Publish(ctx, "reports", envelope.Message{ID: "routine"}))
	check(pub.Publish(ctx, "reports", envelope.Message{ID: "urgent", Priority: 5}))
	waiting, err := b.Messages("reports")
	check(err)
	for _, m := range waiting {
		fmt.Println(m.ID)
	}
	// Output:
	// urgent
	// routine
}

func ExampleConn_DeclareQueue_broadcast() {
	ctx, b, conn, stop := start()
	defer stop()

	// Each process has a queue of its own, which goes when it does.
	mine := "prices." + uuid.NewString()
	check(conn.DeclareExchange(ctx, "prices", broker.ExchangeOptions{Type: broker.Fanout}))
	check(conn.DeclareQueue(ctx, mine, broker.QueueOptions{
		Exclusive: true,
		Bindings:  []broker.Binding{{Exchange: "prices"}},
	}))

	send(ctx, conn, "prices", "", "19.99")
	waiting, err := b.Messages(mine)
	check(err)
	fmt.Printf("%s\n", waiting[0].Body)
	// Output: 19.99
}

func ExampleConn_Status() {
	_, _, conn, stop := start()
	defer stop()

	switch s := conn.Status(); {
	case !s.Connected:
		fmt.Println("reconnecting:", s.Err)
	case s.Blocked != "":
		fmt.Println("publishing is blocked:", s.Blocked)
	default:
		fmt.Println("healthy")
	}
	// Output: healthy
}

func ExampleConn_WithChannel() {
	ctx, _, conn, stop := start()
	defer stop()
	check(conn.DeclareQueue(ctx, "payments", broker.QueueOptions{}))
	send(ctx, conn, "", "payments", "order 42", "order 43")

	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		n, err := ch.QueuePurge("payments", false)
		fmt.Println("purged", n)
		return err
	}))
	// Output: purged 2
}
