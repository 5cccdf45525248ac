package main

import (
	"context"
	"errors"

	"github.com/google/uuid"
	official10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

// socketBuffer replaces the official client's 8 KiB, with which it all but stalls on loopback.
const socketBuffer = 4 << 20

func dialOfficial() *official.Environment {
	return must(official.NewEnvironment(official.NewEnvironmentOptions().SetUri(*storeURL).SetReadBuffer(socketBuffer).SetWriteBuffer(socketBuffer)))
}

// viaOfficial keeps no position.
func viaOfficial(ctx context.Context, q *queue, handle func([]byte)) {
	env := dialOfficial()
	defer func() { check(env.Close()) }()
	from := official.NewConsumerOptions().SetOffset(official.OffsetSpecification{}.First())
	must(env.NewConsumer(q.name, func(_ official.ConsumerContext, m *official10.Message) { handle(m.GetData()) }, from))
	<-ctx.Done()
}

func bareMessage() message.StreamMessage { return official10.NewMessage(body) }

// messageWithID has an ID, as each of ackq's has.
func messageWithID() message.StreamMessage {
	m := official10.NewMessage(body)
	m.Properties = &official10.MessageProperties{MessageID: must(uuid.NewV7()).String()}
	return m
}

// sendOfficial sends with no deduplication: one by one, or in batches of that size. It waits for every confirm.
func sendOfficial(size int, newMessage func() message.StreamMessage) func(*queue, int) (from, to usage) {
	return func(q *queue, n int) (from, to usage) {
		env := dialOfficial()
		defer func() { check(env.Close()) }()
		producer := must(env.NewProducer(q.name, nil))
		confirms := producer.NotifyPublishConfirmation()
		from = currentUsage()
		go func() {
			for left := n; left > 0; left -= size {
				if size == 1 {
					check(producer.Send(newMessage()))
					continue
				}
				batch := make([]message.StreamMessage, min(size, left))
				for i := range batch {
					batch[i] = newMessage()
				}
				check(producer.BatchSend(batch))
			}
		}()
		for confirmed := 0; confirmed < n; {
			for _, status := range <-confirms {
				if confirmed++; !status.IsConfirmed() {
					check(errors.Join(errors.New("the official client's message was not confirmed"), status.GetError()))
				}
			}
		}
		return from, currentUsage()
	}
}
