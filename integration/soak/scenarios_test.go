package soak_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	ops "github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/rpc"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

// Each scenario removes all that it makes. To cover a new feature, add one.
var scenarios = []struct {
	name string
	play func(*run)
}{
	{"retries", retriesAndReplay},
	{"keyed", keyed},
	{"batch", batches},
	{"auto", autoAck},
	{"scheduled", scheduled},
	{"partitioned", partitioned},
	{"remote", remoteControl},
	{"rpc", calls},
	{"stream", func(r *run) { readStream(r, nil) }},
	{"native", func(r *run) {
		if r.transport != nil {
			readStream(r, r.transport)
		}
	}},
	{"service", wholeService},
	{"exclusive", exclusive},
}

var (
	errOnPurpose = errors.New("failed on purpose")
	classic      = broker.QueueOptions{Type: broker.Classic}
)

// steady uses what lasts for the whole test.
func steady(r *run) {
	r.steadyLedger.Store(r.ledger)
	r.publish(r.publisher, r.name)
	if r.steadyStream != nil {
		r.publish(r.steadyStream, "")
	}
	r.awaitHandled()
	r.must(r.metrics.Collect(r.ctx, new(metricdata.ResourceMetrics)))
	r.until("the console has an overview", func() bool { return r.consoleHas("/") })
	r.until("the console refuses an unknown queue", func() bool { return !r.consoleHas("/queue?queue=" + r.queue) })
}

// retriesAndReplay retries each message, dead-letters it, and handles it after a replay.
func retriesAndReplay(r *run) {
	var mended atomic.Bool
	delay := 50*time.Millisecond + r.upTo(200*time.Millisecond)
	stop := r.start(r.newConsumer(r.conn, consumer.Config{Queue: r.queue, Workers: 2}), func(ctx context.Context, e *envelope.Envelope) error {
		switch {
		case mended.Load():
			return r.handle(ctx, e)
		case e.Attempt == 1:
			return e.RetryAfter(delay, errOnPurpose)
		}
		return e.DeadLetter(errOnPurpose)
	})
	r.publish(r.publisher, r.queue)
	letters, err := dlx.New(r.ctx, r.conn, dlx.Config{Queue: r.queue})
	r.must(err)
	r.until("every message is dead-lettered", func() bool { n, _ := letters.Len(r.ctx); return n >= r.sent })
	mended.Store(true)
	r.until("every letter is replayed and handled", func() bool {
		r.do(func() error { _, err := letters.Replay(r.ctx, dlx.Filter{}); return err })
		return len(r.ledger.Lost()) == 0
	})
	stop()
	r.deleteQueue()
}

// keyed has an exchange and a publisher of its own, and its retries wait in the process.
func keyed(r *run) {
	exchange := r.queue + ".in"
	r.must(r.conn.DeclareExchange(r.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
	stop := r.start(r.newConsumer(r.conn, consumer.Config{
		Queue: r.queue, QueueOptions: broker.QueueOptions{Bindings: []broker.Binding{{Exchange: exchange}}},
		Pool: r.pool, Weight: 1 + r.random.IntN(5), Key: func(e *envelope.Envelope) string { return e.RoutingKey },
	}), r.retryOnce)
	p := r.newPublisher(r.conn, publisher.Config{Exchange: exchange})
	r.publish(p, "")
	r.close(p)
	r.awaitHandled()
	stop()
	r.deleteQueue()
	r.do(func() error { return r.conn.DeleteExchange(r.ctx, exchange, broker.DeleteExchangeOptions{}) })
}

func (r *run) retryOnce(ctx context.Context, e *envelope.Envelope) error {
	if e.Attempt == 1 {
		return e.RetryAfter(50*time.Millisecond, errOnPurpose)
	}
	return r.handle(ctx, e)
}

func batches(r *run) {
	c := r.newConsumer(r.conn, consumer.Config{Queue: r.queue, QueueOptions: classic, Pool: r.pool, BatchSize: 2 + r.random.IntN(4)})
	stop := r.background(c, func() error {
		return c.RunBatch(r.ctx, func(ctx context.Context, batch []*envelope.Envelope) (err error) {
			for _, e := range batch {
				err = errors.Join(err, r.handle(ctx, e))
			}
			return err
		})
	})
	r.publish(r.publisher, r.queue)
	r.awaitHandled()
	stop()
	r.deleteQueue()
}

func autoAck(r *run) {
	stop := r.start(r.newConsumer(r.conn, consumer.Config{Queue: r.queue, QueueOptions: classic, Acking: acking.Auto}), r.handle)
	func() {
		r.noCut.RLock() // in Auto mode a cut may lose messages
		defer r.noCut.RUnlock()
		r.publish(r.publisher, r.queue)
		r.awaitHandled()
	}()
	stop()
	r.deleteQueue()
}

// scheduled sends through a new publisher and through the one that lasts.
func scheduled(r *run) {
	stop := r.start(r.newConsumer(r.conn, consumer.Config{Queue: r.queue, QueueOptions: classic}), r.retryOnce)
	own := r.newPublisher(r.conn, publisher.Config{})
	for _, p := range []*publisher.Publisher{own, r.publisher} {
		r.must(p.PublishAt(r.ctx, r.queue, r.message(), time.Now().Add(200*time.Millisecond+r.upTo(200*time.Millisecond))))
	}
	r.close(own)
	r.awaitHandled()
	stop()
	r.deleteQueue()
}

// partitioned has a second member join from another Conn, and then either member leave.
func partitioned(r *run) {
	cfg := consumer.Config{Queue: r.queue, Partitions: 2}
	first := r.newConsumer(r.conn, cfg)
	stops := []func(){r.start(first, r.handle)}
	p := r.newPublisher(r.conn, publisher.Config{Exchange: r.queue, Partitions: cfg.Partitions})
	r.publish(p, "")
	other := r.newConn()
	defer other.Close()
	stops = append(stops, r.start(r.newConsumer(other, cfg), r.handle))
	r.until("each member has a partition", func() bool {
		g := first.Status().Group
		return g != nil && g.Partitions[0].Owner != "" && g.Partitions[1].Owner != "" && g.Partitions[0].Owner != g.Partitions[1].Owner
	})
	r.publish(p, "")
	leaver := r.random.IntN(2)
	stops[leaver]()
	r.publish(p, "")
	r.close(p)
	r.awaitHandled()
	stops[1-leaver]()
	r.deleteQueue()
}

// remoteControl pauses and resumes a consumer, which the console shows in place of that of the last round.
func remoteControl(r *run) {
	c := r.newConsumer(r.conn, consumer.Config{Queue: r.queue, QueueOptions: classic, RemoteControl: true})
	stop := r.start(c, r.handle)
	r.shown.name.Store(&r.queue)
	setPaused := func(paused bool) {
		r.do(func() error { _, err := ops.Pause(r.ctx, r.conn, r.queue, paused); return err })
	}
	setPaused(true)
	r.until("the consumer is paused", func() bool { return c.Status().State == health.Paused })
	r.publish(r.publisher, r.queue)
	setPaused(false)
	r.awaitHandled()
	r.until("the console shows the queue", func() bool {
		time.Sleep(10 * pollInterval) // a page is slow to make
		return r.consoleHas("/queue?queue=" + r.queue)
	})
	stop()
	r.deleteQueue()
}

func (r *run) consoleHas(page string) bool {
	answer := httptest.NewRecorder()
	r.console.ServeHTTP(answer, httptest.NewRequestWithContext(r.ctx, http.MethodGet, page, nil))
	return answer.Code == http.StatusOK
}

func calls(r *run) {
	stop := r.start(r.newConsumer(r.conn, consumer.Config{Queue: r.queue, QueueOptions: classic, Pool: r.pool}),
		r.rpcServer.Wrap(func(ctx context.Context, e *envelope.Envelope) error {
			return rpc.Reply(ctx, e, envelope.Message{Body: e.Body})
		}))
	r.totals.publishers.Add(1)
	client, err := rpc.NewClient(r.ctx, r.conn, rpc.ClientConfig{})
	r.must(err)
	for range 3 {
		request := r.message()
		r.do(func() error {
			reply, err := client.Call(r.ctx, r.queue, request)
			if err == nil {
				r.ledger.Handled(string(reply.Body))
			}
			return err
		})
	}
	r.close(client)
	stop()
	r.deleteQueue()
}

// readStream reads a stream or a super stream as a group.
func readStream(r *run, transport stream.Transport) {
	options := stream.Options{Partitions: 2 * r.random.IntN(2)}
	store, err := offset.OpenFile(filepath.Join(r.dir, r.queue))
	r.must(err)
	r.totals.publishers.Add(1)
	p, err := stream.NewPublisher(r.ctx, r.conn, stream.PublisherConfig{Stream: r.queue, Options: options, Transport: transport})
	r.must(err)
	r.totals.consumers.Add(1)
	reader, err := stream.New(r.ctx, r.conn, stream.Config{
		Stream: r.queue, Options: options, Transport: transport, Group: "g", Store: store, Pool: r.pool, RemoteControl: r.random.IntN(2) == 0,
	})
	r.must(err)
	stop := r.start(reader, r.retryOnce)
	r.publish(p, "")
	r.close(p)
	r.awaitHandled()
	stop()
	r.must(store.Close())

	r.totals.queues.Add(1)
	names := []string{r.queue}
	if options.Partitions > 0 {
		r.do(func() error { return r.conn.DeleteExchange(r.ctx, r.queue, broker.DeleteExchangeOptions{Force: true}) })
		names = []string{r.queue + "-0", r.queue + "-1"}
	}
	for _, name := range append(names, r.queue+"@g") {
		r.do(func() error { return r.conn.DeleteQueue(r.ctx, name, force) })
	}
}

func wholeService(r *run) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.totals.conns.Add(1)
	var s *service.Service
	r.do(func() (err error) {
		s, err = service.New(ctx, service.Config{URLs: []string{r.url}, Dialer: r.dialer, Workers: 2, Addr: "127.0.0.1:0", NoSignals: true, Environ: []string{}})
		return err
	})
	r.totals.consumers.Add(1)
	s.Handle(consumer.Config{Queue: r.queue, QueueOptions: classic}, r.handle)
	r.totals.publishers.Add(1)
	p, err := s.Publisher(ctx, publisher.Config{})
	r.must(err)
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx) }()
	r.until("the service is ready", func() bool { all := s.Statuses(); return len(all) == 1 && all[0].Ready() })
	r.publish(p, r.queue)
	r.awaitHandled()
	cancel()
	r.mustUnlessCut(<-ended)
	r.deleteQueue()
}

// exclusive has a queue that ackq names, and that goes with its consumer.
func exclusive(r *run) {
	c := r.newConsumer(r.conn, consumer.Config{QueueOptions: broker.QueueOptions{Exclusive: true}})
	r.totals.queues.Add(1)
	stop := r.start(c, r.handle)
	defer stop()
	r.noCut.RLock() // a cut would delete the queue
	defer r.noCut.RUnlock()
	for range 3 {
		m := r.message()
		r.do(func() error { return r.publisher.Publish(r.ctx, c.Queue(), m) })
	}
	r.awaitHandled()
}
