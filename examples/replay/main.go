// Replay appends readings to a stream, reads them all, and then goes back to a
// time and reads them again from there.
//
//	go run ./examples/replay    # on the embedded broker
//	go run ./examples/replay -url amqp://guest:guest@localhost:5672/
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

func main() {
	url := flag.String("url", "", "the broker's `URL`; without one it starts the embedded broker")
	flag.Parse()
	if err := run(*url); err != nil {
		log.Fatal(err)
	}
}

func run(url string) (err error) {
	if url == "" {
		b := ackqtest.NewBroker()
		defer b.Close()
		url = b.URL
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := broker.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close()

	name := "ackq-example-" + uuid.NewString()[:8]
	defer func() { // a real program keeps its stream
		err = errors.Join(err, conn.WithChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		}))
	}()
	deployed, err := record(ctx, conn, name)
	if err != nil {
		return err
	}

	readings, err := stream.New(ctx, conn, stream.Config{Stream: name, Acking: acking.Auto})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, readings.Close(ctx)) }()
	fmt.Println("from the first message:")
	if err := show(ctx, readings); err != nil {
		return err
	}
	if err := readings.Seek(ctx, deployed); err != nil {
		return err
	}
	fmt.Println("again, from the time of the deploy:")
	return show(ctx, readings)
}

// record fills the stream, and returns the time of the deploy in its middle.
func record(ctx context.Context, conn *broker.Conn, name string) (deployed time.Time, err error) {
	pub, err := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: name, Options: stream.Options{MaxAge: time.Hour}})
	if err != nil {
		return deployed, err
	}
	for _, body := range []string{"20.1", "20.3", "deploy", "68.7", "68.9", "end"} {
		if body == "deploy" { // a time is exact to the second, so let a new one begin
			deployed = time.Now().Truncate(time.Second).Add(time.Second)
			time.Sleep(time.Until(deployed))
		}
		if err := pub.Publish(ctx, "boiler", envelope.Message{Body: []byte(body)}); err != nil {
			return deployed, err
		}
	}
	return deployed, pub.Close(ctx)
}

func show(ctx context.Context, readings *stream.Reader) error {
	for e, err := range readings.All(ctx) {
		if err != nil || string(e.Body) == "end" {
			return err
		}
		fmt.Printf("  %d %s %s\n", e.Offset, e.RoutingKey, e.Body)
	}
	return nil
}
