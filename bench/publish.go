package main

import (
	"errors"
	"sync/atomic"

	wmill "github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/rabbitpubsub"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

const (
	callers = 64

	ackqSend    = "ackq Send"
	ackqPublish = "ackq Publish, 64 goroutines"
	pipelined   = "amqp091-go, 1024 in flight"
	watermill64 = "watermill-amqp, 64 goroutines"
	gocloud64   = "gocloud, 64 goroutines"
)

var body = make([]byte, bodySize)

// Every client sends a message ID, as ackq does, except gocloud, which cannot.
var publishers = []client{
	{ackqSend, 1, sendAckq}, {pipelined, 1, sendAMQP},
	{ackqPublish, 3, publishAckq}, {watermill64, 3, publishWatermill}, {gocloud64, 3, publishGocloud},
}

func benchPublish(kind string) {
	q := newQueue(kind)
	defer q.remove()
	r := compare(q, publishers, func(int) {})
	report("Send over amqp091-go", r[ackqSend].rate.dividedBy(r[pipelined].rate), ">= 1.1")
	report("Publish over watermill", r[ackqPublish].rate.dividedBy(r[watermill64].rate), ">= 1.5")
}

// pipeline sends n messages and checks each confirm on another goroutine.
func pipeline[R any](n, depth int, send func() R, wait func(R)) (from, to usage) {
	pending, done := make(chan R, depth), make(chan struct{})
	go func() {
		defer close(done)
		for r := range pending {
			wait(r)
		}
	}()
	from = currentUsage()
	for range n {
		pending <- send()
	}
	close(pending)
	<-done
	return from, currentUsage()
}

func publishConcurrently(n int, publish func() error) (from, to usage) {
	var sent atomic.Int64
	from = currentUsage()
	runWorkers(callers, func() {
		for sent.Add(1) <= int64(n) {
			check(publish())
		}
	})
	return from, currentUsage()
}

func sendAckq(q *queue, n int) (from, to usage) {
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	pub := must(publisher.New(ctx, conn, publisher.Config{}))
	return pipeline(n, 4096, // above the publisher's own limit, so that its limit applies
		func() *publisher.Receipt { return must(pub.Send(ctx, q.name, envelope.Message{Body: body})) },
		func(r *publisher.Receipt) { check(r.Wait(ctx)) })
}

func sendAMQP(q *queue, n int) (from, to usage) {
	conn := dial()
	defer func() { check(conn.Close()) }()
	ch := must(conn.Channel())
	check(ch.Confirm(false))
	return pipeline(n, 1024,
		func() *amqp.DeferredConfirmation {
			return must(ch.PublishWithDeferredConfirm("", q.name, true, false,
				amqp.Publishing{MessageId: uuid.NewString(), Body: body, DeliveryMode: amqp.Persistent}))
		},
		func(c *amqp.DeferredConfirmation) {
			if !c.Wait() {
				check(errors.New("a message was not confirmed"))
			}
		})
}

func publishAckq(q *queue, n int) (from, to usage) {
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	pub := must(publisher.New(ctx, conn, publisher.Config{}))
	return publishConcurrently(n, func() error { return pub.Publish(ctx, q.name, envelope.Message{Body: body}) })
}

func publishWatermill(q *queue, n int) (from, to usage) {
	cfg := wamqp.NewDurableQueueConfig(*brokerURL)
	cfg.Publish.ConfirmDelivery, cfg.Publish.ChannelPoolSize = true, callers
	pub := must(wamqp.NewPublisher(cfg, wmill.NopLogger{}))
	defer func() { check(pub.Close()) }()
	return publishConcurrently(n, func() error { return pub.Publish(q.name, message.NewMessage(uuid.NewString(), body)) })
}

func publishGocloud(q *queue, n int) (from, to usage) {
	conn := dial()
	topic := rabbitpubsub.OpenTopic(conn, q.name, nil)
	defer func() { check(errors.Join(topic.Shutdown(ctx), conn.Close())) }()
	persistent := func(as func(any) bool) error {
		var p *amqp.Publishing
		if as(&p) {
			p.DeliveryMode = amqp.Persistent
		}
		return nil
	}
	return publishConcurrently(n, func() error { return topic.Send(ctx, &pubsub.Message{Body: body, BeforeSend: persistent}) })
}
