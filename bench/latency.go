package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// At 1,000 a second. The first ones, sent while the consumer starts, do not count.
const warmUp, timed = 500, 3000

func benchLatency(kind string) {
	q := newQueue(kind)
	defer q.remove()
	pub := must(publisher.New(ctx, q.conn, publisher.Config{}))
	conn := dial()
	defer func() { check(conn.Close()) }()
	ch := must(conn.Channel())
	check(ch.Confirm(false))

	var ours, theirs [2]series // median and 99th percentile
	turns := []func(){
		func() {
			latency(q, &ours, viaAckq(nil), func(body []byte) { must(pub.Send(ctx, q.name, envelope.Message{Body: body})) })
		},
		func() {
			latency(q, &theirs, viaAMQP(300), func(body []byte) {
				check(ch.Publish("", q.name, true, false, amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent}))
			})
		},
	}
	for round := range *rounds {
		turns[round%2]()
		turns[1-round%2]()
	}
	fmt.Printf("  ackq        p50 %s ms, p99 %s ms\n", ours[0].format("%.2f"), ours[1].format("%.2f"))
	fmt.Printf("  amqp091-go  p50 %s ms, p99 %s ms\n", theirs[0].format("%.2f"), theirs[1].format("%.2f"))
	report("p99 beyond amqp091-go, ms", ours[1].minus(theirs[1]), "<= 1")
}

func latency(q *queue, into *[2]series, subscribe subscriber, send func([]byte)) {
	q.purge()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	go func() {
		for i := range warmUp + timed {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
			body := make([]byte, bodySize)
			if i >= warmUp {
				binary.BigEndian.PutUint64(body, uint64(time.Since(began)))
			}
			send(body)
		}
	}()
	var mu sync.Mutex
	var delays []float64
	subscribe(ctx, q, func(body []byte) {
		if now, sent := time.Since(began), time.Duration(binary.BigEndian.Uint64(body)); sent > 0 {
			mu.Lock()
			defer mu.Unlock()
			if delays = append(delays, (now-sent).Seconds()*1000); len(delays) == timed {
				stop()
			}
		}
	})
	slices.Sort(delays)
	into[0], into[1] = append(into[0], delays[timed/2]), append(into[1], delays[timed*99/100])
}
