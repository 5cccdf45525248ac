package integration_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/retry"
)

var errBoom = errors.New("boom")

// A bed is a work queue, and a Conn that reaches it through a proxy.
type bed struct {
	t     *testing.T
	ctx   context.Context
	kind  string
	queue string
	dlq   string
	url   string
	proxy *proxy.Proxy
	logs  *rig.Logs
	conn  *broker.Conn
	cfg   consumer.Config // the defaults, but for the queue's name and type
}

func newBed(t *testing.T, kind string) *bed {
	t.Helper()
	b := &bed{t: t, kind: kind, queue: mq.Queue(t), logs: rig.NewLogs(t)}
	b.dlq = b.queue + ".dlq"
	b.proxy, b.url = mq.Proxy(t)
	var cancel context.CancelFunc
	b.ctx, cancel = context.WithTimeout(context.Background(), 3*rig.Timeout)
	t.Cleanup(cancel)
	b.conn = b.dial(b.url)
	b.cfg = consumer.Config{Queue: b.queue}
	if kind == "classic" {
		b.cfg.QueueOptions.Type = broker.Classic
	}
	return b
}

// eachBed runs f in parallel on a classic and on a quorum queue.
func eachBed(t *testing.T, f func(t *testing.T, b *bed)) {
	t.Parallel()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		t.Parallel()
		f(t, newBed(t, kind))
	})
}

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) dial(url string) *broker.Conn {
	b.t.Helper()
	conn, err := broker.Dialer{Logger: b.logs.Logger()}.Dial(b.ctx, url)
	b.must(err)
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// consumer makes a Consumer from b.cfg, which the test's end closes without a drain.
func (b *bed) consumer() *consumer.Consumer {
	b.t.Helper()
	c, err := consumer.New(b.ctx, b.conn, b.cfg)
	b.must(err)
	b.t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = c.Close(ctx)
	})
	return c
}

// fill declares the queue and puts n messages in it.
func (b *bed) fill(n int) []string {
	b.t.Helper()
	b.must(b.consumer().Close(b.ctx))
	return mq.Fill(b.t, b.queue, n)
}

func (b *bed) next(c *consumer.Consumer) *envelope.Envelope {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Timeout)
	defer cancel()
	e, err := c.Next(ctx)
	b.must(err)
	return e
}

// A worker is a running Consumer.
type worker struct {
	*consumer.Consumer
	cancel context.CancelFunc
	result chan error
}

func (b *bed) run(h envelope.Handler) *worker {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.ctx)
	w := &worker{Consumer: b.consumer(), cancel: cancel, result: make(chan error, 1)}
	go func() { w.result <- w.Run(ctx, h) }()
	b.t.Cleanup(cancel)
	return w
}

// stop ends the worker's context and returns what Run does.
func (w *worker) stop(t *testing.T) error {
	t.Helper()
	w.cancel()
	return rig.Receive(t, "Run to return", w.result)
}

func (b *bed) await(c *consumer.Consumer, state health.State) {
	b.t.Helper()
	rig.Eventually(b.t, "the consumer is "+state.String(), func() bool { return c.Status().State == state })
}

func (b *bed) logged(text string) {
	b.t.Helper()
	rig.Eventually(b.t, "the log says "+text, func() bool { return b.logs.Count(text) > 0 })
}

// holds waits until a queue has exactly n messages ready.
func (b *bed) holds(queue string, n int) {
	b.t.Helper()
	rig.Eventually(b.t, fmt.Sprintf("%s holds %d", queue, n), func() bool {
		return mq.Exists(b.t, queue) && mq.Ready(b.t, queue) == n
	})
}

// left checks what the queue and its dead-letter queue hold once no consumer does.
// A marker goes through each first, so that anything on its way back has arrived.
func (b *bed) left(ready, dead int) {
	b.t.Helper()
	rig.Eventually(b.t, "the queue has no consumer", func() bool { return mq.Consumers(b.t, b.queue) == 0 })
	for queue, n := range map[string]int{b.queue: ready, b.dlq: dead} {
		mq.Fill(b.t, queue, 1)
		b.holds(queue, n+1)
	}
}

func every(d time.Duration, attempts int) retry.Policy {
	return retry.Policy{MaxAttempts: attempts, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(d) }}
}

// acker returns a handler that notes each message and acks it.
func acker(l *rig.Ledger) envelope.Handler {
	return func(_ context.Context, e *envelope.Envelope) error {
		l.Handled(e.ID)
		return e.Ack()
	}
}

// A journal keeps values that handlers write and the test reads.
type journal[T any] struct {
	mu    sync.Mutex
	items []T
}

func (j *journal[T]) add(item T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]T(nil), j.items...)
}

func (j *journal[T]) wait(t *testing.T, n int) []T {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%d are noted", n), func() bool { return len(j.all()) >= n })
	return j.all()
}
