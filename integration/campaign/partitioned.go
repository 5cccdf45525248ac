package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// This file has the processes of the partitioned workload.

const (
	orders     = "orders" // the partitioned queue, and the kind of its processes
	partitions = 12
	keys       = 1000

	// burst is how many messages in a row have one key. So some wait behind each retry, and come back together.
	burst = 5
)

// orderID returns the ID of the workload's nth message, and orderNumber undoes that.
func orderID(n int) int      { return n*idStep + firstOrderID }
func orderNumber(id int) int { return id / idStep }

func keyOf(id int) string { return fmt.Sprint("key-", orderNumber(id)/burst%keys) }

// previousOfKey returns the ID before this one with the same key. It is negative if there is none.
func previousOfKey(id int) int {
	n := orderNumber(id)
	if n%burst == 0 {
		n -= (keys - 1) * burst
	}
	return orderID(n - 1)
}

// runOrdersWorker reports when each handler starts, and when one has finished with its message.
func runOrdersWorker(ctx context.Context, conn *broker.Conn) error {
	cfg := workerConfig(orders)
	c, err := consumer.New(ctx, conn, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		id, err := strconv.Atoi(e.ID)
		if err != nil { // a probe
			return e.Ack()
		}
		if e.RoutingKey != keyOf(id) {
			log.Fatalf("message %d has the key %q, want %q", id, e.RoutingKey, keyOf(id))
		}
		fmt.Println("started", id, time.Now().UnixNano())
		time.Sleep(5 * time.Millisecond)
		if !failsAsPlanned(id, e.Attempt) || e.Attempt >= cfg.Retry.MaxAttempts {
			fmt.Println("finished", id, time.Now().UnixNano())
		}
		return decide(e)
	})
}

// runOrdersPublisher sends a key's next message only once the one before is confirmed.
func runOrdersPublisher(ctx context.Context, conn *broker.Conn, publishing <-chan bool) error {
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: orders, Partitions: partitions})
	if err != nil {
		return err
	}
	var open sync.WaitGroup
	var bursts [keys]chan int // for each key: the number of each burst's first message
	for key := range bursts {
		bursts[key] = make(chan int, 1)
		go func() {
			for first := range bursts[key] {
				for n := first; n < first+burst; n++ {
					publishUntilConfirmed(ctx, pub, orderID(n))
				}
				open.Done()
			}
		}()
	}
	next := 0
	return paced(publishing, &open, ordersRate()/burst, func() error {
		open.Add(1)
		bursts[next%keys] <- next * burst
		next++
		return nil
	})
}

func publishUntilConfirmed(ctx context.Context, pub *publisher.Publisher, id int) {
	for m := (envelope.Message{ID: strconv.Itoa(id), Body: make([]byte, bodySize)}); ctx.Err() == nil; time.Sleep(time.Second) {
		err := pub.Publish(ctx, keyOf(id), m)
		if reportPublish(m.ID, err); err == nil {
			return
		}
	}
}
