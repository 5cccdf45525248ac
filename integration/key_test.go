package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
)

// keyed makes the first letter of an ID its key, but for "_", and sends these IDs.
func (b *bed) keyed(ids string) {
	b.cfg.Key = func(e *envelope.Envelope) string { return strings.Trim(e.ID[:1], "_") }
	b.fill(0)
	for _, id := range strings.Fields(ids) {
		mq.Publish(b.t, "", b.queue, amqp.Publishing{MessageId: id})
	}
}

// expect pulls one Envelope for each of these IDs, and checks that they are those.
func (b *bed) expect(c *consumer.Consumer, ids string) (got []*envelope.Envelope) {
	b.t.Helper()
	for _, id := range strings.Fields(ids) {
		e := b.next(c)
		if got = append(got, e); e.ID != id {
			b.t.Fatalf("got %s where %q has %s", e.ID, ids, id)
		}
	}
	return got
}

func TestAKeyWaitsOnlyForItself(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry = every(0, 3)
		b.keyed("a1 a2 a3 b1 _1 _2 b2")
		c := b.consumer()
		held := b.expect(c, "a1 b1 _1 _2")
		b.must(errors.Join(held[1].Ack(), held[2].Ack(), held[3].Ack()))
		b.must(b.expect(c, "b2")[0].Ack())

		a := held[0]
		for _, putOff := range []func() error{
			func() error { return a.Retry(errBoom) }, func() error { return a.Postpone(0) }, func() error { return a.Requeue() },
			func() error { return a.RetryAfter(0, errBoom) },
		} {
			b.must(putOff())
			a = b.expect(c, "a1")[0]
		}
		if b.must(a.Retry(errBoom)); a.Attempt != 3 || mq.Exists(t, b.queue+".retry.125ms") {
			t.Errorf("it ended on attempt %d, or left the process to wait", a.Attempt)
		}
		a = b.expect(c, "a2")[0]
		if n := mq.Ready(t, b.dlq); n != 1 {
			t.Errorf("the next of its key started with %d parked", n)
		}
		b.must(a.Ack())
		b.must(b.expect(c, "a3")[0].Ack())
		b.must(c.Close(b.ctx))
		if d := mq.Take(t, b.dlq, 1)[0]; d.Headers["ackq-attempt"] != int64(3) {
			t.Errorf("parked with %v", d.Headers)
		}
		b.left(0, 0)
	})
}

func TestARedeliveryWaitsForTheStaleHandlerOfItsKey(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.keyed("a1 a2 b1")
		c := b.consumer()
		stale := b.expect(c, "a1 b1")
		b.proxy.Cut()
		rig.Eventually(t, "all three are back", func() bool { return c.Status().Waiting == 3 })
		if err := stale[1].Ack(); !errors.Is(err, envelope.ErrStale) {
			t.Fatal(err)
		}
		b.must(b.expect(c, "b1")[0].Ack()) // which is behind a1
		_ = stale[0].Ack()
		b.must(b.expect(c, "a1")[0].Ack())
		b.expect(c, "a2")
	})
}

func TestUnorderedRetriesLetTheKeyGoOn(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.UnorderedRetries = true
		b.keyed("a1 a2")
		c := b.consumer()
		b.must(b.expect(c, "a1")[0].RetryAfter(time.Hour, errBoom))
		b.expect(c, "a2")
		b.retrying(1)
	})
}

func TestAWaitBeyondTheAckTimeoutIsRefused(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.QueueOptions.AckTimeout = time.Minute
		b.keyed("a1")
		c := b.consumer()
		e := b.next(c)
		for _, err := range []error{e.Postpone(time.Minute), e.RetryAfter(time.Hour, errBoom), e.Commit(b.ctx)} {
			if !errors.Is(err, envelope.ErrDelayTooLong) {
				t.Errorf("a long wait returned %v", err)
			}
		}
		b.must(errors.Join(e.Postpone(30*time.Second), c.Close(b.ctx))) // a drain does not sit it out
		b.left(1, 0)

		b.cfg.Retry = every(20*time.Second, 5)
		if _, err := consumer.New(b.ctx, b.conn, b.cfg); !strings.Contains(fmt.Sprint(err), "Config.Retry waits") {
			t.Errorf("New returned %v", err)
		}
	})
}

func TestKeysAndTheSingleActiveConsumer(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.NoSingleActiveConsumer = true
		b.keyed("a1")
		if b.cfg.NoSingleActiveConsumer = false; b.logs.Count("key order holds only") > 0 {
			t.Error("opting out drew a warning")
		}
		b.expect(b.consumer(), "a1")
		b.logged("key order holds only")
	})
}

func TestABatchHasOneOfEachKey(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.BatchSize, b.cfg.BatchWait, b.cfg.Retry = 4, time.Hour, every(0, 2)
		b.keyed("a1 a2 b1 b2")
		var batches journal[string]
		c := b.consumer()
		go func() {
			_ = c.RunBatch(b.ctx, func(_ context.Context, batch []*envelope.Envelope) error {
				var ids []string
				for _, e := range batch {
					ids = append(ids, e.ID)
					_ = e.Ack()
				}
				batches.add(strings.Join(ids, " "))
				return nil
			})
		}()
		batches.wait(t, 1)
		mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "c1"}, amqp.Publishing{MessageId: "c2"})
		if got := batches.wait(t, 2); !slices.Equal(got[:2], []string{"a1 b1", "a2 b2 c1"}) {
			t.Errorf("the batches were %q", got)
		}
	})
}
