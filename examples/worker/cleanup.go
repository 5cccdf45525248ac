package main

import (
	"context"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
)

// cleanUp deletes what the example declared. A real worker keeps its queues.
func cleanUp(conn *broker.Conn, queue string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err := conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		for _, name := range []string{queue + ".retry.1s", queue + ".suspects", queue, queue + ".dlq"} {
			if _, err := ch.QueueDelete(name, false, false, false); err != nil {
				return err
			}
		}
		return ch.ExchangeDelete(queue+".dlx", false, false)
	})
	if err != nil {
		log.Printf("cannot delete %s and its companions: %v", queue, err)
	}
}
