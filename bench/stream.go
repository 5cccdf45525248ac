package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
)

// benchStream compares tracked reading with reading that keeps no position.
func benchStream(kind string) {
	const (
		file, tracking = "ackq, file store", "ackq, broker store"
		each, merged   = "amqp091-go, ack each", "amqp091-go, one ack in 500"
	)
	q := &queue{name: "ackq-bench-" + uuid.NewString()[:8], kind: kind, conn: must(broker.Dial(ctx, *brokerURL))}
	defer q.remove()
	pub := must(stream.NewPublisher(ctx, q.conn, stream.PublisherConfig{Stream: q.name}))
	for range *messages {
		must(pub.Send(ctx, "", envelope.Message{Body: body}))
	}
	check(pub.Close(ctx))

	dir := must(os.MkdirTemp("", "ackq-bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	local := must(offset.OpenFile(filepath.Join(dir, "offsets")))
	defer func() { check(local.Close()) }()
	all := []client{{file, 1, timeConsume(viaReader(local))}, {each, 1, timeConsume(viaPlainStream(1))}, {merged, 1, timeConsume(viaPlainStream(500))}}
	if *storeURL != "" {
		remote := must(brokerstore.Dial(ctx, *storeURL))
		defer func() { check(remote.Close()) }()
		all = append(all, client{tracking, 1, timeConsume(viaReader(remote))})
	}
	r := compare(q, all, func(int) {})
	for _, ours := range []string{file, tracking} {
		for _, theirs := range []string{each, merged} {
			if r[ours] != nil {
				report(ours+" over "+theirs, r[ours].rate.dividedBy(r[theirs].rate), ">= 0.9")
			}
		}
	}
}

func viaReader(store offset.Store) subscriber {
	return func(ctx context.Context, q *queue, handle func([]byte)) {
		conn := must(broker.Dial(ctx, *brokerURL))
		defer conn.Close()
		group := uuid.NewString()[:8]
		r := must(stream.New(ctx, conn, stream.Config{Stream: q.name, NoDeclare: true, Group: group, Store: store, Workers: workers}))
		check(r.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
			handle(e.Body)
			return e.Ack()
		}))
		q.with(func(ch *amqp.Channel) { check(ch.ExchangeDelete(q.name+"@"+group+".started", false, false)) })
	}
}

// viaPlainStream sends one ack for that many messages. To merge them it has to
// read on one goroutine.
func viaPlainStream(merge uint64) subscriber {
	return func(ctx context.Context, q *queue, handle func([]byte)) {
		conn := dial()
		ch := must(conn.Channel())
		check(ch.Qos(2000, 0, false))
		deliveries := must(ch.ConsumeWithContext(ctx, q.name, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"}))
		runWorkers(map[bool]int{true: workers, false: 1}[merge == 1], func() {
			for d := range deliveries {
				if handle(d.Body); d.DeliveryTag%merge == 0 {
					check(d.Ack(merge > 1))
				}
			}
		})
		check(conn.Close())
	}
}
