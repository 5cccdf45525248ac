package main

import (
	"fmt"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// killWithStandby is withNodeDown(n, n.Kill), with different timing. If a single active
// consumer is lost with its queue's leader, it stays active for some seconds after the queue
// accepts publishes again. So the keyed workers and the partitions are timed from when a plain
// amqp091-go standby gets a message.
func (c *campaign) killWithStandby(n *rig.Node) error {
	queue, other := fmt.Sprint("witness-", len(c.results)), c.others(n)[0]
	var deliveries <-chan amqp.Delivery
	for _, at := range []*rig.Node{n, other} { // n leads the queue, and has its active consumer
		conn, err := dial(at)
		if err != nil {
			return err
		}
		defer closeConn(conn)
		if deliveries, err = publishAndSubscribe(conn, queue, at == other); err != nil {
			return err
		}
	}
	if err := c.sleep(time.Second); err != nil { // a very new queue may not survive a kill
		return err
	}
	c.awaitFailover = func() error {
		began := time.Now()
		select {
		case _, ok := <-deliveries:
			if !ok {
				return fmt.Errorf("the standby on %s lost its subscription", queue)
			}
			log.Printf("    the broker turned to a standby after %.1fs", time.Since(began).Seconds())
			return nil
		case <-time.After(serveTimeout):
			return fmt.Errorf("the standby on %s was never served", queue)
		}
	}
	if err := c.withNodeDown(n, n.Kill); err != nil {
		return err
	}
	return withChannel(other, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

// publishAndSubscribe sends a message to a single-active-consumer queue, and subscribes to it.
func publishAndSubscribe(conn *amqp.Connection, queue string, autoAck bool) (<-chan amqp.Delivery, error) {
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
