package main

import (
	"fmt"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// killBeforeWitness is without(n, n.Kill). A single active consumer that dies with its
// queue's leader keeps its turn for some seconds after the queue takes publishes again.
// So the keyed workers are timed from when a plain amqp091-go standby is served.
func (c *campaign) killBeforeWitness(n *rig.Node) error {
	queue, other := fmt.Sprint("witness-", len(c.results)), c.others(n)[0]
	var deliveries <-chan amqp.Delivery
	for _, at := range []*rig.Node{n, other} { // n leads the queue, and has its active consumer
		conn, err := dial(at)
		if err != nil {
			return err
		}
		defer hangUp(conn)
		if deliveries, err = witness(conn, queue, at == other); err != nil {
			return err
		}
	}
	if err := c.sleep(time.Second); err != nil { // a queue that young may not survive a kill
		return err
	}
	c.handover = func() error {
		began := time.Now()
		select {
		case _, ok := <-deliveries:
			if !ok {
				return fmt.Errorf("the standby on %s lost its subscription", queue)
			}
			log.Printf("    the broker turned to a standby after %.1fs", time.Since(began).Seconds())
			return nil
		case <-time.After(serveLimit):
			return fmt.Errorf("the standby on %s was never served", queue)
		}
	}
	if err := c.without(n, n.Kill); err != nil {
		return err
	}
	return withChannel(other, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

// witness sends a message to a single-active-consumer queue, and subscribes to it.
func witness(conn *amqp.Connection, queue string, autoAck bool) (<-chan amqp.Delivery, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.SingleActiveConsumerArg: true}
	if _, err := ch.QueueDeclare(queue, true, false, false, false, args); err != nil {
		return nil, err
	}
	if err := ch.Publish("", queue, false, false, amqp.Publishing{}); err != nil {
		return nil, err
	}
	return ch.Consume(queue, "", autoAck, false, false, false, nil)
}
