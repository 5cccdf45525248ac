package integration_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// layOutAgain replaces the super stream with one as RabbitMQ's tools make it.
func (c *creek) layOutAgain(partitions int) {
	ch := mq.Channel(c.t)
	c.must(ch.ExchangeDelete(c.queue, false, false))
	c.must(ch.ExchangeDeclare(c.queue, "direct", true, false, false, false, amqp.Table{"x-super-stream": true}))
	for i := range c.cfg.Options.Partitions {
		if mq.Delete(c.t, c.partition(i)); i < partitions {
			mq.Declare(c.t, c.partition(i), "stream", nil)
			c.must(ch.QueueBind(c.partition(i), strconv.Itoa(i), c.queue, false, amqp.Table{"x-stream-partition-order": int64(i)}))
		}
	}
}

// refuses checks that neither a Publisher nor a Reader opens, and what they say.
func (c *creek) refuses(partitions int, noDeclare bool, says ...string) {
	c.t.Helper()
	opts := stream.Options{Partitions: partitions}
	_, publishing := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue, Options: opts, NoDeclare: noDeclare})
	_, reading := stream.New(c.ctx, c.conn, stream.Config{Transport: c.cfg.Transport, Stream: c.queue, Options: opts, NoDeclare: noDeclare})
	for _, err := range []error{publishing, reading} {
		for _, want := range says {
			if err == nil || !strings.Contains(err.Error(), want) {
				c.t.Fatalf("with Partitions %d and NoDeclare %t: got %v, want %q", partitions, noDeclare, err, want)
			}
		}
	}
}

// keysSpreadOver checks where a new Publisher's keys go, and that a new Reader gets them all.
func (c *creek) keysSpreadOver(partitions int, opts stream.Options) {
	c.t.Helper()
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue, Options: opts})
	c.must(err)
	for i := range 20 {
		c.must(pub.Publish(c.ctx, strconv.Itoa(i), envelope.Message{}))
	}
	c.must(pub.Close(c.ctx))
	c.cfg.Options = stream.Options{}
	for _, e := range c.take(c.reader(), 20) {
		if c.ack(e); e.Partition != stream.Partition(e.RoutingKey, partitions) {
			c.t.Errorf("key %s went to partition %d", e.RoutingKey, e.Partition)
		}
	}
}

func TestDeletedPartitionMovesNoKey(t *testing.T) {
	for maker, cases := range map[string][][]int{"ackq": {{0}, {1}, {3}, {2, 3}}, "others": {{0}, {1, 2}}, "others and seen": {{3}}} {
		for _, deleted := range cases {
			t.Run(fmt.Sprint(maker, deleted), func(t *testing.T) {
				c := newCreek(t, stream.Options{Partitions: 4})
				if maker != "ackq" {
					c.layOutAgain(4)
				}
				if maker == "others and seen" {
					c.must(stream.Declare(c.ctx, c.conn, c.queue, stream.Options{}))
				}
				for _, i := range deleted {
					mq.Delete(t, c.partition(i))
				}
				missing := c.partition(deleted[0])
				c.refuses(0, false, missing, "Options.Partitions 4")
				c.refuses(0, true, missing, "Options.Partitions 4")
				c.refuses(4, true, missing, "Options.Partitions 4")
				c.refuses(3, false, "has 4 partitions, not 3")
				c.keysSpreadOver(4, stream.Options{Partitions: 4})
				c.logged("partition was missing")
			})
		}
	}
}

func TestLastPartitionDeletedBeforeAckqSawItGetsSafeAdvice(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 4})
	c.layOutAgain(3)
	c.refuses(4, false, fmt.Sprintf("if %q was deleted", c.partition(3)), "only if it never had more")
	binding := broker.Binding{Exchange: c.queue, Key: "3", Args: map[string]any{"x-stream-partition-order": int64(3)}}
	c.must(stream.Declare(c.ctx, c.conn, c.partition(3), stream.Options{Bindings: []broker.Binding{binding}}))
	c.keysSpreadOver(4, stream.Options{Partitions: 4})
}

func TestSuperStreamMadeAgainMayBeSmaller(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 4})
	c.layOutAgain(2)
	c.keysSpreadOver(2, stream.Options{})
}

func TestPartitionDeletedUnderAPublisherFailsItsKeys(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue})
	c.must(err)
	mq.Delete(t, c.partition(1))
	for i := range 8 {
		key := strconv.Itoa(i)
		if err := pub.Publish(c.ctx, key, envelope.Message{}); errors.Is(err, publisher.ErrUnroutable) != (stream.Partition(key, 2) == 1) {
			t.Errorf("key %s gave %v", key, err)
		}
	}
	c.must(pub.Close(c.ctx))
}
