package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/stream"
)

// A memStore is an offset.Store that can be made to fail.
type memStore struct {
	mu    sync.Mutex
	kept  map[string]int64
	saves int
	fail  func() error
}

func (s *memStore) Load(_ context.Context, _, name string) (int64, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	position, found := s.kept[name]
	return position, found, nil
}

func (s *memStore) Save(_ context.Context, _ string, positions map[string]int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.saves++; s.fail != nil {
		if err := s.fail(); err != nil {
			return err
		}
	}
	maps.Copy(s.kept, positions)
	return nil
}

func (s *memStore) failWith(fail func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail = fail
}

// A creek is a bed whose queue is a stream.
type creek struct {
	*bed
	cfg   stream.Config
	store *memStore
	sent  int

	streamProxy *proxy.Proxy // in front of cfg.Transport, if that is set
}

func newCreek(t *testing.T, opts stream.Options) *creek {
	t.Helper()
	t.Parallel()
	return newCreekOn(newBed(t, "stream"), opts)
}

func newCreekOn(b *bed, opts stream.Options) *creek {
	c := &creek{bed: b, store: &memStore{kept: map[string]int64{}}}
	c.cfg = stream.Config{Stream: b.queue, Options: opts, Store: c.store}
	c.pickTransport()
	b.t.Cleanup(func() {
		_ = b.conn.Close() // or it might declare them again
		ch := mq.Channel(b.t)
		for i := range opts.Partitions {
			mq.Delete(b.t, c.partition(i))
			b.must(ch.ExchangeDelete(c.partition(i)+"@g.started", false, false))
		}
		for _, owner := range []string{b.queue + "@ungrouped", b.queue + "@g"} {
			mq.Delete(b.t, owner+".dlq")
			b.must(errors.Join(ch.ExchangeDelete(owner+".dlx", false, false), ch.ExchangeDelete(owner+".started", false, false)))
		}
		b.must(ch.ExchangeDelete(b.queue, false, false))
	})
	b.must(stream.Declare(b.ctx, b.conn, b.queue, opts))
	return c
}

func (c *creek) partition(i int) string { return fmt.Sprint(c.queue, "-", i) }

// append adds n messages to a stream. Their IDs count up from 0 across calls.
func (c *creek) append(name string, n, size int) {
	c.t.Helper()
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: strconv.Itoa(c.sent), Body: make([]byte, size)}
		c.sent++
	}
	mq.Publish(c.t, "", name, messages...)
}

func (c *creek) fill(n int) { c.t.Helper(); c.append(c.queue, n, 0) }

// reader makes a Reader from c.cfg, which the test's end closes without a drain.
func (c *creek) reader() *stream.Reader {
	c.t.Helper()
	r, err := stream.New(c.ctx, c.conn, c.cfg)
	c.must(err)
	c.t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.Close(ctx)
	})
	return r
}

func (c *creek) take(r *stream.Reader, n int) (taken []*envelope.Envelope) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, rig.Timeout)
	defer cancel()
	for range n {
		e, err := r.Next(ctx)
		c.must(err)
		taken = append(taken, e)
	}
	return taken
}

// expect takes and acks the messages with these IDs, which must be next.
func (c *creek) expect(r *stream.Reader, ids ...int) {
	c.t.Helper()
	for _, id := range ids {
		e := c.take(r, 1)[0]
		if e.ID != strconv.Itoa(id) {
			c.t.Fatalf("got message %s at offset %d, want %d", e.ID, e.Offset, id)
		}
		c.must(e.Ack())
	}
}

func (c *creek) ack(envelopes ...*envelope.Envelope) {
	c.t.Helper()
	for _, e := range slices.Backward(envelopes) {
		c.must(e.Ack())
	}
}

// start sets a Reader going that has nothing to hand out yet.
func (c *creek) start(r *stream.Reader, want health.State) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.ctx)
	ended := make(chan error, 1)
	go func() { _, err := r.Next(ctx); ended <- err }()
	c.becomes(r, want)
	if cancel(); <-ended == nil {
		c.t.Fatal("it handed out a message")
	}
}

func (c *creek) becomes(r *stream.Reader, state health.State) {
	c.t.Helper()
	rig.Eventually(c.t, "the reader is "+state.String(), func() bool { return r.Status().State == state })
}

func (c *creek) stored(name string) int64 {
	position, found, _ := c.store.Load(c.ctx, "", name)
	if !found {
		return -99
	}
	return position
}

func (c *creek) storedIs(want int64) {
	c.t.Helper()
	if got := c.stored(c.queue); got != want {
		c.t.Fatalf("the stored position is %d, want %d", got, want)
	}
}

func (c *creek) storedBecomes(want int64) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprint("the stored position is ", want), func() bool { return c.stored(c.queue) == want })
}
