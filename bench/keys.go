package main

import (
	"strconv"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
)

// benchKeys compares keyed with unkeyed dispatch on the same queue and window.
func benchKeys(kind string) {
	const keys, window = 1000, 2000 // two messages of each key are unacked, so one has to wait
	q := newQueue(kind)
	defer q.remove()
	unkeyed := func(cfg *consumer.Config) { cfg.Prefetch = prefetch.Fixed(window) }
	keyed := func(cfg *consumer.Config) {
		unkeyed(cfg)
		cfg.Key, cfg.NoSingleActiveConsumer = func(e *envelope.Envelope) string { return e.CorrelationID }, true
	}
	r := compare(q, []client{{"keyed", 1, timeConsume(viaAckq(keyed))}, {"unkeyed", 1, timeConsume(viaAckq(unkeyed))}}, func(n int) {
		pub := must(publisher.New(ctx, q.conn, publisher.Config{}))
		for i := range n {
			must(pub.Send(ctx, q.name, envelope.Message{Body: body, CorrelationID: strconv.Itoa(i % keys)}))
		}
		check(pub.Close(ctx))
	})
	report("keyed over unkeyed", r["keyed"].rate.dividedBy(r["unkeyed"].rate), ">= 0.85")
}
