package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

const (
	workQueues = 100

	ackqSendAt    = "ackq SendAt"
	ackqPublishAt = "ackq PublishAt, 64 goroutines"
)

// benchSchedule compares messages that are due in 1 to 72 hours with those that go at once.
func benchSchedule(kind string) {
	q := newQueue(kind)
	defer q.remove()
	defer removeSharedDelays(q.conn)
	defer func() { check(q.conn.DeleteQueue(ctx, q.name, broker.DeleteQueueOptions{Force: true})) }() // with its exit queue
	later := func() time.Time { return time.Now().Add(time.Hour + rand.N(71*time.Hour)) }
	m := envelope.Message{Body: body}
	scheduling := func(send func(pub *publisher.Publisher, n int) (from, to usage)) func(*queue, int) (from, to usage) {
		return func(_ *queue, n int) (from, to usage) {
			conn := must(broker.Dial(ctx, *brokerURL))
			defer conn.Close()
			pub := must(publisher.New(ctx, conn, publisher.Config{}))
			for _, wait := range []time.Duration{time.Hour, 2 * time.Hour, 72 * time.Hour} { // declares
				check(pub.PublishAt(ctx, q.name, m, time.Now().Add(wait)))
			}
			return send(pub, n)
		}
	}
	r := compare(q, []client{
		{ackqSend, 1, sendAckq}, {ackqPublish, 3, publishAckq},
		{ackqSendAt, 1, scheduling(func(pub *publisher.Publisher, n int) (from, to usage) {
			return pipeline(n, 4096, func() *publisher.Receipt { return must(pub.SendAt(ctx, q.name, m, later())) }, func(r *publisher.Receipt) { check(r.Wait(ctx)) })
		})},
		{ackqPublishAt, 3, scheduling(func(pub *publisher.Publisher, n int) (from, to usage) {
			return publishConcurrently(n, func() error { return pub.PublishAt(ctx, q.name, m, later()) })
		})},
	}, func(int) {
		for _, name := range sharedDelayQueues() { // a missing one closes the channel
			_ = q.conn.WithChannel(ctx, func(ch *amqp.Channel) error { _, err := ch.QueuePurge(name, false); return err })
		}
	})
	report("PublishAt over Publish", r[ackqPublishAt].rate.dividedBy(r[ackqPublish].rate), ">= 0.5")
	report("SendAt over Send", r[ackqSendAt].rate.dividedBy(r[ackqSend].rate), ">= 0.5")
}

// sharedDelayQueues returns the names in docs/formats.md for delays of up to 72 hours.
func sharedDelayQueues() (names []string) {
	for tier := 125 * time.Millisecond; tier < 73*time.Hour; tier *= 2 {
		names = append(names, topology.DelayQueueName("ackq.delay", tier))
	}
	for tier := 16 * time.Second; tier < 16*72*time.Hour; tier *= 16 {
		names = append(names, topology.DelayQueueName("ackq.delay.count", tier))
	}
	return append(names, "ackq.delay.dlq")
}

func removeSharedDelays(conn *broker.Conn) {
	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		for _, name := range sharedDelayQueues() {
			must(ch.QueueDelete(name, false, false, false))
		}
		return nil
	}))
}

// benchDelayQueues measures what the delay queues of many work queues cost the broker. Tiers are what a
// consumer with NoDeclare uses. Each work queue has one retry of each delay from 1 s, doubling.
func benchDelayQueues(string) {
	if *ctl == "" {
		fmt.Println("  skipped: give -ctl")
		return
	}
	conn, prefix := must(broker.Dial(ctx, *brokerURL)), "ackq-bench-"+uuid.NewString()[:8]
	defer conn.Close()
	eachQueue := func(f func(name string)) {
		var all errgroup.Group
		all.SetLimit(8)
		for i := range workQueues {
			all.Go(func() error { f(fmt.Sprint(prefix, "-", i)); return nil })
		}
		check(all.Wait())
	}
	warm := newQueue("quorum") // the broker loads code on first use
	retryEachDelay(warm.conn, warm.name, time.Second, true)
	time.Sleep(2 * time.Second)
	check(warm.conn.DeleteQueue(ctx, warm.name, broker.DeleteQueueOptions{Force: true}))
	warm.remove()
	removeSharedDelays(conn)
	for _, longest := range []time.Duration{8 * time.Second, 256 * time.Second} {
		for _, shared := range []bool{true, false} {
			eachQueue(func(name string) { check(conn.DeclareQueue(ctx, name, broker.QueueOptions{})) })
			queues, bytes := brokerUse()
			workers := must(broker.Dial(ctx, *brokerURL))
			eachQueue(func(name string) { retryEachDelay(workers, name, longest, shared) })
			check(workers.Close())
			moreQueues, moreBytes := brokerUse()
			fmt.Printf("  %d work queues, delays up to %v, shared %v: %d delay queues, %.0f MB; the broker had %d queues and %.0f MB before\n",
				workQueues, longest, shared, moreQueues-queues, (moreBytes-bytes)/1e6, queues, bytes/1e6)
			eachQueue(func(name string) { check(conn.DeleteQueue(ctx, name, broker.DeleteQueueOptions{Force: true})) })
			removeSharedDelays(conn)
		}
	}
}

func retryEachDelay(conn *broker.Conn, name string, longest time.Duration, shared bool) {
	pub := must(publisher.New(ctx, conn, publisher.Config{}))
	var handled sync.WaitGroup
	for delay := time.Second; delay <= longest; delay *= 2 {
		if !shared {
			declareTier(conn, name, delay)
		}
		handled.Add(1)
		check(pub.Publish(ctx, name, envelope.Message{Body: body, Headers: map[string]any{"delay": int64(delay)}}))
	}
	check(pub.Close(ctx))
	c := must(consumer.New(ctx, conn, consumer.Config{Queue: name, NoDeclare: !shared, NoCrashProtection: true, Retry: retry.Policy{MaxAttempts: 2}}))
	go func() {
		_ = c.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
			if e.Attempt > 1 {
				return e.Ack()
			}
			defer handled.Done()
			delay, _ := e.HeaderInt("delay")
			check(e.RetryAfter(time.Duration(delay), nil))
			return e.Commit(ctx)
		})
	}()
	handled.Wait()
	check(c.Close(ctx))
}

// declareTier declares one tier. retry.Declare would add the shorter tiers, and the shared queues.
func declareTier(conn *broker.Conn, queue string, tier time.Duration) {
	check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(topology.DelayQueueName(queue, tier), true, false, false, false, amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32), "x-overflow": "reject-publish", "x-message-ttl": tier.Milliseconds(),
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue, "x-dead-letter-strategy": "at-least-once",
		})
		return err
	}))
}

// brokerUse returns the broker's number of queues, and its Erlang memory after a garbage collection.
func brokerUse() (queues int, bytes float64) {
	time.Sleep(15 * time.Second) // for the default delays, and for deleted queues to go
	eval := func(code string) string {
		words := strings.Fields(*ctl)
		return strings.TrimSpace(string(must(exec.Command(words[0], append(words[1:], "eval", code)...).Output())))
	}
	queues = must(strconv.Atoi(eval("rabbit_amqqueue:count().")))
	return queues, must(strconv.ParseFloat(eval("[garbage_collect(P) || P <- processes()], timer:sleep(500), erlang:memory(total)."), 64))
}
