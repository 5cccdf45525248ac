package main

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"

	wmill "github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub/rabbitpubsub"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
)

const (
	ackq      = "ackq"
	tuned300  = "amqp091-go, prefetch 300"
	tuned2000 = "amqp091-go, prefetch 2000"
	noAck     = "amqp091-go, no-ack"
	watermill = "watermill-amqp"
	gocloud   = "gocloud"
)

// A subscriber calls handle for each message, on 8 workers, until ctx ends.
type subscriber func(ctx context.Context, q *queue, handle func(body []byte))

var consumers = []client{
	{ackq, 1, timeConsume(viaAckq(nil))},
	{tuned300, 1, timeConsume(viaAMQP(300))},
	{tuned2000, 1, timeConsume(viaAMQP(2000))},
	{noAck, 1, timeConsume(viaAMQP(0))},
	{watermill, 1, timeConsume(viaWatermill)},
	{gocloud, 1, timeConsume(viaGocloud)},
}

func benchConsume(kind string) {
	q := newQueue(kind)
	defer q.remove()
	r := compare(q, consumers, func(n int) { q.fill(n, bodySize) })
	panels = append(panels, panel{kind, r})

	ours, tuned := r[ackq], r[tuned2000]
	if other := r[tuned300]; len(tuned.rate) == 0 || len(other.rate) > 0 && other.rate.median() > tuned.rate.median() {
		tuned = other
	}
	targets := map[string][2]string{"classic": {">= 1.2", ">= 0.85"}, "quorum": {">= 1.1", ">= 0.75"}}[kind]
	report("rate over the better hand-tuned", ours.rate.dividedBy(tuned.rate), targets[0])
	report("rate over no-ack", ours.rate.dividedBy(r[noAck].rate), targets[1])
	report("CPU over the better hand-tuned", ours.cpu.dividedBy(tuned.cpu), "<= 0.8")
	report("allocations beyond no-ack amqp091-go", ours.allocs.minus(r[noAck].allocs), "<= 2")
}

// timeConsume times a subscriber from its first message to its last.
func timeConsume(subscribe subscriber) func(*queue, int) (from, to usage) {
	return func(q *queue, n int) (from, to usage) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var seen atomic.Int64
		pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("phase", "consume"))) // for pprof -tagfocus
		defer pprof.SetGoroutineLabels(ctx)
		subscribe(ctx, q, func([]byte) {
			switch seen.Add(1) {
			case 1:
				from = currentUsage()
			case int64(n):
				to = currentUsage()
				stop()
			}
		})
		return from, to
	}
}

func viaAckq(adjust func(*consumer.Config)) subscriber {
	return func(ctx context.Context, q *queue, handle func([]byte)) {
		runAckq(ctx, *brokerURL, q, adjust, func(*consumer.Consumer) {}, handle)
	}
}

func runAckq(ctx context.Context, url string, q *queue, adjust func(*consumer.Config), started func(*consumer.Consumer), handle func([]byte)) {
	conn := must(broker.Dial(ctx, url))
	defer conn.Close()
	cfg := q.config()
	if adjust != nil {
		adjust(&cfg)
	}
	c := must(consumer.New(ctx, conn, cfg))
	started(c)
	check(c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		handle(e.Body)
		return e.Ack()
	}))
}

// viaAMQP acks each message, or with no prefetch none.
func viaAMQP(prefetch int) subscriber {
	return func(ctx context.Context, q *queue, handle func([]byte)) {
		conn := dial()
		ch := must(conn.Channel())
		check(ch.Qos(prefetch, 0, false))
		deliveries := must(ch.ConsumeWithContext(ctx, q.name, "", prefetch == 0, false, false, false, nil))
		runWorkers(workers, func() {
			for d := range deliveries {
				if handle(d.Body); prefetch > 0 {
					check(d.Ack(false))
				}
			}
		})
		check(conn.Close())
	}
}

// noDeclare keeps watermill from declaring the queue with its own arguments.
type noDeclare struct{ wamqp.TopologyBuilder }

func (noDeclare) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, wmill.LoggerAdapter) error {
	return nil
}

func viaWatermill(ctx context.Context, q *queue, handle func([]byte)) {
	cfg := wamqp.NewDurableQueueConfig(*brokerURL)
	cfg.Consume.Qos.PrefetchCount, cfg.TopologyBuilder = 300, noDeclare{}
	sub := must(wamqp.NewSubscriber(cfg, wmill.NopLogger{}))
	received := must(sub.Subscribe(ctx, q.name))
	runWorkers(workers, func() {
		for m := range received {
			handle(m.Payload)
			m.Ack()
		}
	})
	check(sub.Close())
}

func viaGocloud(ctx context.Context, q *queue, handle func([]byte)) {
	conn := dial()
	sub := rabbitpubsub.OpenSubscription(conn, q.name, nil)
	runWorkers(workers, func() {
		for m, err := sub.Receive(ctx); ctx.Err() == nil; m, err = sub.Receive(ctx) {
			check(err)
			handle(m.Body)
			m.Ack()
		}
	})
	check(sub.Shutdown(context.WithoutCancel(ctx)))
	check(conn.Close())
}

func runWorkers(n int, f func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(f)
	}
	wg.Wait()
}
