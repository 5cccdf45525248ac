package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const endMarker = "end"

// readBack checks with amqp091-go that each confirmed message is stored once, and those of a source in order.
func (w *workload) readBack(ctx context.Context, c *cluster) error {
	for _, name := range []string{superStream, smallStream} {
		stored := newTally("stored in "+name, w.violations)
		for _, partition := range partitionsOf(name) {
			m, err := c.membersOf(ctx, c.nodes[0], partition)
			if err == nil {
				err = readAll(ctx, m.leader, partition, func(body []byte) {
					if m, _, ok := parseBody(body); !ok {
						w.violations.add("wrong message", "in %s: %q", partition, body)
					} else if !stored.record(m, partition+"/"+strconv.Itoa(m.source)) {
						w.violations.add("stored twice", "in %s: number %d of %s", partition, m.number, w.sources[m.source].meter.name)
					}
				})
			}
			if err != nil {
				return fmt.Errorf("read %s back: %w", partition, err)
			}
		}
		stored.audit("lost", w.sourcesOf(name), func(id) bool { return true })
	}
	return nil
}

// readAll appends a marker to a stream, and visits every message before it.
func readAll(ctx context.Context, n *node, stream string, visit func(body []byte)) error {
	conn, err := amqp.Dial("amqp://guest:guest@" + n.Addr())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := errors.Join(ch.Qos(2000, 0, false), ch.PublishWithContext(ctx, "", stream, false, false, amqp.Publishing{Type: endMarker})); err != nil {
		return err
	}
	deliveries, err := ch.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	for err == nil {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return amqp.ErrClosed
			} else if d.Type == endMarker {
				return nil
			}
			if visit(d.Body); d.DeliveryTag%500 == 0 {
				err = d.Ack(true)
			}
		case <-time.After(*patience):
			err = errors.New("the end marker has not arrived")
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
