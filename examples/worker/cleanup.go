package main

import (
	"context"
	"log"
	"time"

	"github.com/ackq/ackq/broker"
)

// cleanUp deletes the example's queues, except the delay queues that the whole vhost shares. A real worker keeps its queues.
func cleanUp(conn *broker.Conn, queue string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := conn.DeleteQueue(ctx, queue, broker.DeleteQueueOptions{Force: true}); err != nil {
		log.Printf("cannot delete %s and its companions: %v", queue, err)
	}
}
