package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/link"
)

const workers = 100 // so that a backlog does not count as a stall

func url(n *rig.Node) string { return "amqp://guest:guest@" + n.Addr() + "/" }

// openChannel returns a channel on a connection of its own, which ends with ctx.
func openChannel(ctx context.Context, n *rig.Node) (*amqp.Channel, error) {
	conn, err := amqp.Dial(url(n))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	return conn.Channel()
}

// consumePlain only subscribes. It declares nothing, and repeats no call.
func consumePlain(ctx context.Context, q *queue, start <-chan struct{}, nodes ...*rig.Node) error {
	ch, err := openChannel(ctx, nodes[0])
	if err != nil {
		return err
	}
	go func() {
		<-start
		for i := 1; ctx.Err() == nil; i++ {
			if ch != nil && ch.Qos(workers, 0, false) == nil {
				if deliveries, err := ch.Consume(q.name, "", false, false, false, false, nil); err == nil {
					for d := range deliveries {
						q.handled(d.Body)
						time.AfterFunc(handlerTime, func() { _ = d.Ack(false) })
					}
				}
			}
			link.Sleep(ctx, 50*time.Millisecond)
			ch, _ = openChannel(ctx, nodes[i%len(nodes)])
		}
	}()
	return nil
}

// newKeyed returns a keyed consumer on a Conn of its own, which ends with ctx.
func newKeyed(ctx context.Context, name string, nodes ...*rig.Node) (*consumer.Consumer, error) {
	var urls []string
	for _, n := range nodes {
		urls = append(urls, url(n))
	}
	dialer := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}
	if *verbose {
		dialer.Logger = slog.With("trial", name)
	}
	conn, err := dialer.Dial(ctx, urls...)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	ownKey := func(e *envelope.Envelope) string { return e.ID }
	return consumer.New(ctx, conn, consumer.Config{Queue: name, Workers: workers, Key: ownKey})
}

func consumeKeyed(ctx context.Context, q *queue, start <-chan struct{}, nodes ...*rig.Node) error {
	c, err := newKeyed(ctx, q.name, nodes...)
	if err != nil {
		return err
	}
	go func() {
		<-start
		_ = c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
			q.handled(e.Body)
			time.Sleep(handlerTime)
			return e.Ack()
		})
	}()
	return nil
}

// declare makes n the leader of a queue, and of those that a consumer declares beside it.
func declare(ctx context.Context, name string, n *rig.Node) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	c, err := newKeyed(ctx, name, n)
	if err != nil {
		return err
	}
	go func() { _ = c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() }) }()
	for c.Status().State != health.Subscribed {
		if !link.Sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("declare %s: %w", name, ctx.Err())
		}
	}
	return c.Close(ctx)
}
