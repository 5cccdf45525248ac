package pool_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/publisher"
)

// Two consumers share 32 workers. While both are busy, payments get three quarters of them.
func Example() {
	b := ackqtest.NewBroker() // in place of RabbitMQ
	defer b.Close()
	ctx, stop := context.WithCancel(context.Background())
	conn := must(broker.Dial(ctx, b.URL))
	defer conn.Close()
	pub := must(publisher.New(ctx, conn, publisher.Config{}))

	shared := pool.New(32)
	var consumers, handled sync.WaitGroup
	for queue, weight := range map[string]int{"payments": 3, "email": 1} {
		c := must(consumer.New(ctx, conn, consumer.Config{Queue: queue, Pool: shared, Weight: weight}))
		handled.Add(1)
		must(pub.Send(ctx, queue, envelope.Message{}))
		consumers.Go(func() {
			_ = c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
				defer handled.Done()
				fmt.Println("handled one from", e.Queue)
				return e.Ack()
			})
		})
	}
	handled.Wait()
	stop()
	consumers.Wait()
	// Unordered output:
	// handled one from payments
	// handled one from email
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
