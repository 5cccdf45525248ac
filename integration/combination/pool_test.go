package combination_test

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

const (
	neighbourMessages = 30
	neighbourJob      = 700 * time.Millisecond
)

// A poolUse is what uses the plan's pool, beside the members. It has a broker of its
// own, which no fault reaches and which the other rules do not look at.
type poolUse struct {
	running   atomic.Int32 // handlers, of the members too
	conn      *broker.Conn
	neighbour reader // nil if the plan has none
	handled   atomic.Int32
}

// workers returns how many handlers one member may run at once.
func (p *plan) workers() int {
	if !isPooled(p) {
		return p.cfg.Workers
	}
	return min(cmp.Or(p.cfg.Workers, p.poolSize), p.poolSize)
}

// enterPool is part of rule 4: no more handlers run than the pool has workers.
func (w *world) enterPool() (leave func()) {
	if n := int(w.pool.running.Add(1)); isPooled(w.plan) && n > w.poolSize {
		w.history.failf("rule 4: %d handlers run on a pool of %d", n, w.poolSize)
	}
	return func() { w.pool.running.Add(-1) }
}

// startPool starts the neighbour, if any: a stream reader beside queues, or a consumer beside streams.
func (w *world) startPool() {
	if !isPooled(w.plan) {
		return
	}
	ctx, own := context.Background(), server.New()
	conn, err := broker.Dialer{
		Logger:  slog.New(slog.DiscardHandler),
		NetDial: func(context.Context, string, string) (net.Conn, error) { return own.Connect() },
	}.Dial(ctx, brokerURL)
	w.must(err)
	w.pool.conn, w.cleanup = conn, append(w.cleanup, conn.Close, func() error { own.Close(); return nil })
	if w.neighbourWeight == 0 {
		return
	}
	if isQueue(w.plan) {
		w.pool.neighbour, err = stream.New(ctx, conn, stream.Config{Stream: "neighbour", Pool: w.cfg.Pool, Weight: w.neighbourWeight})
	} else {
		w.pool.neighbour, err = consumer.New(ctx, conn, consumer.Config{Queue: "neighbour", Pool: w.cfg.Pool, Weight: w.neighbourWeight})
	}
	w.must(err)
	w.serveBeside(w.pool.neighbour, "neighbour", neighbourMessages, func(ctx context.Context, e *envelope.Envelope) error {
		defer w.enterPool()()
		defer w.pool.handled.Add(1)
		_ = sleep(ctx, neighbourJob)
		return e.Ack()
	})
}

// serveBeside publishes n messages on the second broker, and runs r until its Conn closes.
func (w *world) serveBeside(r reader, queue string, n int, h envelope.Handler) {
	ctx := context.Background()
	p, err := publisher.New(ctx, w.pool.conn, publisher.Config{})
	w.must(err)
	for range n {
		w.must(p.Publish(ctx, queue, envelope.Message{}))
	}
	w.must(p.Close(ctx))
	go func() { _ = r.Run(ctx, h) }()
}

// checkPoolBusy is part of rule 4: nobody waits for the pool while it has a free worker.
func (w *world) checkPoolBusy() {
	if !isPooled(w.plan) {
		return
	}
	readers := []reader{w.pool.neighbour}
	w.mu.Lock()
	for _, p := range w.processes { // one that has ended may still have a handler
		readers = append(readers, p.consumer())
	}
	w.mu.Unlock()
	var waiting health.Status
	active := 0 // a worker that waits for the broker before or after its handler counts too
	for _, r := range readers {
		if r != nil {
			s := r.Status()
			if active += s.Active; s.WaitingFor == "pool" {
				waiting = s
			}
		}
	}
	if waiting.WaitingFor != "" && active < w.poolSize {
		w.history.failf("rule 4: %s waits for a pool of %d, in which %d messages run: %s", waiting.Name, w.poolSize, active, describe(waiting))
	}
}

// checkPoolWhole is part of rule 4: once the members have stopped, the neighbour
// finishes, and a new consumer can use every worker.
func (w *world) checkPoolWhole() {
	if !isPooled(w.plan) {
		return
	}
	time.Sleep(time.Minute + neighbourMessages*neighbourJob)
	if n := w.pool.handled.Load(); w.pool.neighbour != nil && n != neighbourMessages {
		w.history.failf("rule 4: the neighbour has handled %d of %d messages: %s", n, neighbourMessages, describe(w.pool.neighbour.Status()))
	}
	last, err := consumer.New(context.Background(), w.pool.conn, consumer.Config{Queue: "last", Pool: w.cfg.Pool})
	w.must(err)
	var started atomic.Int32
	release := make(chan struct{})
	defer close(release)
	w.serveBeside(last, "last", w.poolSize, func(_ context.Context, e *envelope.Envelope) error {
		started.Add(1)
		<-release
		return e.Ack()
	})
	time.Sleep(10 * time.Second)
	if n := int(started.Load()); n != w.poolSize {
		w.history.failf("rule 4: only %d of the pool's %d workers are left: %s", n, w.poolSize, describe(last.Status()))
	}
}
