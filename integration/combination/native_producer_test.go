package combination_test

import (
	"context"
	"strconv"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// longestPublish is more than all faults of a plan can hold a message up.
const longestPublish = time.Hour

// A nativeProducer publishes over the stream protocol, some messages at a time. Unlike the
// other producers it does not avoid faults, since what it sends again must be stored once.
type nativeProducer struct {
	world     *world
	dice      dice
	conn      *broker.Conn
	cfg       stream.PublisherConfig
	publisher *stream.Publisher
}

// startNativeProducer publishes some of the first messages, and returns how to publish the rest.
func (w *world) startNativeProducer(conn *broker.Conn) (produce func()) {
	if w.drawn["lost-confirms"] {
		d := w.dice("losses")
		w.producerLink.losesConfirms = &d
	}
	transport, err := w.producerLink.transport(context.Background())
	w.must(err)
	w.cleanup = append(w.cleanup, transport.Close)
	p := &nativeProducer{world: w, dice: w.dice("bursts"), conn: conn}
	p.cfg = stream.PublisherConfig{Stream: source, Options: w.streamCfg.Options, Transport: transport, MaxInFlight: pick(p.dice, 0, 0, 4)}
	if isNumbered(w.plan) {
		p.cfg.Producer = "producer"
	}
	p.publisher, err = stream.NewPublisher(context.Background(), conn, p.cfg)
	w.must(err)
	for p.hasMore() && w.messages[w.published.Load()].delay == 0 && p.dice.percent(70) {
		p.publishBurst()
	}
	return func() {
		for p.hasMore() && sleep(w.ctx, w.messages[w.published.Load()].delay) == nil {
			p.publishBurst()
		}
	}
}

func (p *nativeProducer) hasMore() bool {
	return int(p.world.published.Load()) < len(p.world.messages) && !p.world.history.failed()
}

// publishBurst sends the next messages, and then waits for their confirms.
func (p *nativeProducer) publishBurst() {
	w := p.world
	ctx, cancel := context.WithTimeout(context.Background(), longestPublish)
	defer cancel()
	from := int(w.published.Load())
	to, limit := from+1, min(from+pick(p.dice, 1, 5, 30), len(w.messages))
	for to < limit && w.messages[to].delay == 0 {
		to++
	}
	receipts := p.send(ctx, from, to)
	if isNumbered(w.plan) && p.dice.percent(25) {
		_ = sleep(ctx, pick(p.dice, 0, time.Millisecond, 50*time.Millisecond))
		from = max(from-pick(p.dice, 0, 3, 20), 0)
		w.history.logf("the producer starts again at %s", w.messages[from].id)
		p.restart()
		receipts = p.send(ctx, from, to)
	}
	for _, r := range receipts {
		if err := r.Wait(ctx); err != nil {
			w.history.failf("rule 8: %s is not confirmed: %v", r.ID(), err)
			return
		}
	}
	w.published.Store(int32(to))
}

func (p *nativeProducer) send(ctx context.Context, from, to int) (receipts []*publisher.Receipt) {
	for i := from; i < to; i++ {
		var r *publisher.Receipt
		var err error
		if key, m := p.world.forStream(p.world.messages[i]); isNumbered(p.world.plan) {
			r, err = p.publisher.SendSequence(ctx, int64(2*i+1), key, m) // numbers may have gaps
		} else {
			r, err = p.publisher.Send(ctx, key, m)
		}
		if p.world.check(err); err == nil {
			receipts = append(receipts, r)
		}
	}
	return receipts
}

// restart gives up what is in flight, as the end of a process would.
func (p *nativeProducer) restart() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.publisher.Close(ended)
	next, err := stream.NewPublisher(context.Background(), p.conn, p.cfg)
	if p.world.check(err); err == nil {
		p.publisher = next
	}
}

// checkStoredOnce is rule 8: a native publisher stores each message once, and in order.
func (w *world) checkStoredOnce() {
	if !publishesNatively(w.plan) {
		return
	}
	stored := map[string]bool{}
	for _, name := range w.partitions() {
		previous := -1
		for _, id := range w.idsIn(name) {
			number, _ := strconv.Atoi(id[1:])
			if stored[id] {
				w.history.failf("rule 8: %s is in the stream twice", id)
			} else if number < previous {
				w.history.failf("rule 8: %s is in %s after m%d", id, name, previous)
			}
			stored[id], previous = true, number
		}
	}
	for _, m := range w.messages[:w.published.Load()] {
		if !stored[m.id] {
			w.history.failf("rule 8: %s was confirmed, and is not in the stream", m.id)
		}
	}
}
