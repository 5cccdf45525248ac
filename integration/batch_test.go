package integration_test

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
)

func TestEachMessageOfABatchGetsItsOwnVerdict(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const size = 2500 // more than the default window's own bound
		b.cfg.BatchSize, b.cfg.BatchWait, b.cfg.Retry = size, time.Hour, every(time.Hour, 2)
		b.fill(size + 3)
		c := b.consumer()
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		b.must(c.RunBatch(ctx, func(_ context.Context, batch []*envelope.Envelope) error {
			if cancel(); len(batch) != size {
				t.Errorf("got a batch of %d", len(batch))
			}
			_ = batch[0].DeadLetter(errBoom)
			for _, e := range batch[3:] {
				_ = e.Ack()
			}
			clear(batch)
			return errBoom // for the other two
		}))
		b.left(3, 1)
		b.retrying(2)
	})
}

func TestAPartBatchGoesAfterTheWait(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.BatchSize, b.cfg.BatchWait = 10, 2*time.Second
		ids := b.fill(13)
		c := b.consumer()
		began := time.Now()
		for _, want := range [][]string{ids[:10], ids[10:]} {
			batch, err := c.NextBatch(b.ctx)
			b.must(err)
			if !slices.EqualFunc(batch, want, func(e *envelope.Envelope, id string) bool { return e.ID == id && e.Ack() == nil }) {
				t.Fatalf("got %d, not %v", len(batch), want)
			}
		}
		if took := time.Since(began); took < 2*time.Second {
			t.Errorf("the part batch came after %v", took)
		}

		b.cfg.Prefetch = prefetch.Fixed(9)
		if _, err := consumer.New(b.ctx, b.conn, b.cfg); !strings.Contains(fmt.Sprint(err), "cannot hold a batch") {
			t.Errorf("New returned %v", err)
		}
	})
}

func TestAGatheringBatchSurvivesACut(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.BatchSize, b.cfg.BatchWait = 5, time.Hour
		ids := b.fill(3)
		c := b.consumer()
		batches := make(chan []*envelope.Envelope, 1)
		go func() { batch, _ := c.NextBatch(b.ctx); batches <- batch }()
		rig.Eventually(t, "three are waiting", func() bool { return c.Status().Waiting == 3 })
		b.proxy.Cut()
		b.logged("subscribed again")
		ids = append(ids, mq.Fill(t, b.queue, 2)...)
		for _, e := range rig.Receive(t, "the batch", batches) {
			b.must(e.Commit(b.ctx))
			ids = slices.DeleteFunc(ids, func(id string) bool { return id == e.ID })
		}
		if len(ids) > 0 {
			t.Errorf("it lacked %v", ids)
		}
	})
}

func TestAutoModeDrainsAPartBatch(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Acking, b.cfg.BatchSize, b.cfg.BatchWait = acking.Auto, 10, time.Hour
		b.fill(3)
		c := b.consumer()
		var sizes journal[int]
		go func() {
			_ = c.RunBatch(b.ctx, func(_ context.Context, batch []*envelope.Envelope) error { sizes.add(len(batch)); return nil })
		}()
		rig.Eventually(t, "three are waiting", func() bool { return c.Status().Waiting == 3 })
		if b.must(c.Close(b.ctx)); !slices.Equal(sizes.all(), []int{3}) {
			t.Errorf("the batches were %v", sizes.all())
		}
	})
}

func TestTypedBodiesBehindMiddleware(t *testing.T) {
	type order struct{ Cents int }
	eachBed(t, func(t *testing.T, b *bed) {
		var cents journal[int]
		var outcomes journal[envelope.Outcome]
		record := func(next envelope.Handler) envelope.Handler {
			return func(ctx context.Context, e *envelope.Envelope) error {
				defer func() { outcomes.add(e.Verdict().Outcome) }()
				return next(ctx, e)
			}
		}
		w := b.run(envelope.Chain(envelope.JSON(func(_ context.Context, e *envelope.Envelope, o order) error {
			cents.add(o.Cents)
			return e.Ack()
		}), record))
		p, err := publisher.New(b.ctx, b.conn, publisher.Config{})
		b.must(err)
		good, err := publisher.JSON(order{1})
		bad, badErr := publisher.Encode(xml.Marshal, "text/xml", order{2})
		b.must(errors.Join(err, badErr, p.Publish(b.ctx, b.queue, good), p.Publish(b.ctx, b.queue, bad)))
		mq.Publish(t, "", b.queue, amqp.Publishing{Body: []byte("\uFEFF{\"Cents\":3}")})

		d := mq.Take(t, b.dlq, 1)[0]
		if cause := fmt.Sprint(d.Headers["ackq-error"]); string(d.Body) != string(bad.Body) || d.ContentType != "text/xml" ||
			d.Headers["ackq-attempt"] != int64(1) || !strings.Contains(cause, "invalid character '<'") {
			t.Errorf("parked as %+v", d)
		}
		want := []envelope.Outcome{envelope.Acked, envelope.DeadLettered, envelope.Acked}
		if got := outcomes.wait(t, 3); !slices.Equal(got, want) || !slices.Equal(cents.all(), []int{1, 3}) {
			t.Errorf("the middleware saw %v, and the handler %v", got, cents.all())
		}
		b.must(w.stop(t))
	})
}
