package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

func TestRacingVerdictsSettleOnce(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const n = 1000
		b.fill(n)
		c := b.consumer()
		var wins, dead atomic.Int32
		var wg sync.WaitGroup
		for range n {
			e := b.next(c)
			for i, verdict := range []func() error{e.Ack, e.Ack, func() error { return e.DeadLetter(errBoom) }} {
				wg.Add(1)
				go func() {
					defer wg.Done()
					if err := verdict(); err == nil {
						wins.Add(1)
						dead.Add(int32(i / 2))
					} else if !errors.Is(err, envelope.ErrFinalized) {
						t.Errorf("a losing verdict returned %v", err)
					}
				}()
			}
		}
		wg.Wait()
		b.must(c.Close(b.ctx))
		if wins.Load() != n || b.logs.Count("not subscribed") > 0 {
			t.Fatalf("%d verdicts won for %d messages, or the channel died", wins.Load(), n)
		}
		b.left(0, int(dead.Load()))
	})
}

func TestHandlerWithoutVerdict(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		cases := map[string]struct {
			handle   envelope.Handler
			attempts int64
			cause    string
		}{
			"error":     {func(context.Context, *envelope.Envelope) error { return errBoom }, 2, "boom"},
			"nil":       {func(context.Context, *envelope.Envelope) error { return nil }, 2, "without a verdict"},
			"panic":     {func(context.Context, *envelope.Envelope) error { panic("oh no") }, 2, "panic: oh no"},
			"timeout":   {func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return ctx.Err() }, 2, "deadline exceeded"},
			"typed nil": {func(context.Context, *envelope.Envelope) error { return (*fs.PathError)(nil) }, 2, "<nil>"},
			"permanent": {func(context.Context, *envelope.Envelope) error {
				return fmt.Errorf("charge: %w", retry.Permanent(errBoom))
			}, 1, "charge: boom"},
			"backoff": {func(context.Context, *envelope.Envelope) error { return backoff.Permanent(errBoom) }, 1, "boom"},
		}
		b.cfg.Retry, b.cfg.HandlerTimeout = every(0, 2), 100*time.Millisecond
		var seen rig.Ledger
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			seen.Handled(e.ID)
			if c, ok := cases[e.ID]; ok {
				return c.handle(ctx, e)
			}
			return errors.Join(e.Ack(), errBoom)
		})
		mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "late error"})
		for id := range cases {
			mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: id})
		}
		for _, d := range mq.Take(t, b.dlq, len(cases)) {
			want := cases[d.MessageId]
			if cause, _ := d.Headers["ackq-error"].(string); d.Headers["ackq-attempt"] != want.attempts ||
				!strings.Contains(cause, want.cause) || seen.Times(d.MessageId) != int(want.attempts) {
				t.Errorf("%s ran %d times and was parked with %v", d.MessageId, seen.Times(d.MessageId), d.Headers)
			}
		}
		b.must(w.stop(t))
		if n := seen.Times("late error"); n != 1 {
			t.Errorf("a message acked before an error ran %d times", n)
		}
		for _, text := range []string{"gave no verdict", "panicked", "run out of time", "after its verdict"} {
			b.logged(text)
		}
		b.left(0, 0)
	})
}

func TestCommitOutlivesACut(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		ids := b.fill(4)
		c := b.consumer()
		held, acked, parked := b.next(c), b.next(c), b.next(c)
		b.must(acked.Commit(b.ctx))
		b.must(parked.DeadLetter(errBoom))
		b.must(parked.Commit(b.ctx))
		if got := mq.Ready(t, b.dlq); got != 1 {
			t.Fatalf("Commit returned with %d in the dead-letter queue", got)
		}

		b.proxy.Stall(proxy.ToBroker)
		brief, cancel := context.WithTimeout(b.ctx, 50*time.Millisecond)
		defer cancel()
		if err := held.Commit(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Commit on a silent link returned %v", err)
		}
		b.proxy.Cut()
		if err := held.Commit(b.ctx); !errors.Is(err, envelope.ErrStale) {
			t.Fatalf("Commit of a lost ack returned %v", err)
		}
		b.must(acked.Commit(b.ctx)) // what was proven stays so

		got := []string{b.next(c).ID, b.next(c).ID}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values([]string{ids[0], ids[3]}))) {
			t.Fatalf("redelivered %v of %v", got, ids)
		}
	})
}

func TestAcksAreMergedAndPassASlowMessage(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch = prefetch.Fixed(100)
		b.fill(400)
		c := b.consumer()
		var first []*envelope.Envelope
		for range 100 {
			first = append(first, b.next(c))
		}
		for _, e := range first {
			b.must(e.Ack())
		}
		slow := b.next(c)
		b.must(first[99].Commit(b.ctx))
		if frames := b.proxy.Sent(proxy.Basic, proxy.BasicAck); frames > 25 {
			t.Errorf("100 acks in a row took %d frames", frames)
		}
		for range 299 { // three windows, which only acks can open
			b.must(b.next(c).Ack())
		}
		b.must(slow.Ack())
		b.must(c.Close(b.ctx))
		b.left(0, 0)
	})
}

func TestRequeueIsPaced(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(1)
		c := b.consumer()
		e := b.next(c)
		for _, hold := range []time.Duration{100 * time.Millisecond, time.Second} {
			began := time.Now()
			b.must(e.Requeue())
			if e = b.next(c); time.Since(began) < hold || e.Attempt != 1 || !e.Redelivered || e.Headers != nil {
				t.Fatalf("came back after %v as %+v", time.Since(began), e)
			}
		}
	})
}

func TestRequeueCountsTowardADeliveryLimit(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 2}
	var seen rig.Ledger
	id := b.fill(1)[0]
	b.run(func(_ context.Context, e *envelope.Envelope) error {
		seen.Handled(e.ID)
		return e.Requeue()
	})
	if d := mq.Take(t, b.dlq, 1)[0]; d.MessageId != id || seen.Times(id) != 3 {
		t.Fatalf("parked %q after %d runs", d.MessageId, seen.Times(id))
	}
}

func TestMessagesFromOtherProducers(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		when := time.Unix(1700000000, 0)
		sent := amqp.Table{
			"t": true, "B": uint8(1), "b": int8(-1), "s": int16(-2), "u": uint16(65535), "I": int32(-3), "i": uint32(1 << 31),
			"l": int64(1 << 40), "f": float32(1.5), "d": 2.5, "D": amqp.Decimal{Scale: 2, Value: 314}, "S": "text", "x": []byte{0, 255},
			"T": when, "V": nil, "A": []any{int32(1), amqp.Table{"k": "v"}}, "F": amqp.Table{"in": []any{"a"}},
		}
		want := map[string]any{"A": []any{int32(1), map[string]any{"k": "v"}}, "F": map[string]any{"in": []any{"a"}}}
		for k, v := range sent {
			if want[k] == nil {
				want[k] = v
			}
		}
		b.cfg.Retry = every(0, 2)
		var seen journal[envelope.Envelope]
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			seen.add(*e)
			return errBoom
		})
		mq.Publish(t, "", b.queue,
			amqp.Publishing{},
			amqp.Publishing{Type: "typed", Headers: sent},
			amqp.Publishing{Type: "foreign", Headers: amqp.Table{"ackq-queue": "elsewhere", "ackq-attempt": int64(9), "ackq-routing-key": "theirs"}},
			amqp.Publishing{Type: "garbled", Headers: amqp.Table{"ackq-queue": b.queue, "ackq-attempt": "many", "ackq-failed-at": 1.5}})

		for _, d := range mq.Take(t, b.dlq, 4) {
			for k, v := range sent {
				if d.Type == "typed" && !reflect.DeepEqual(d.Headers[k], v) {
					t.Errorf("the dead letter has %s = %#v, not %#v", k, d.Headers[k], v)
				}
			}
			if d.MessageId != "" || d.Headers["ackq-attempt"] != int64(2) || d.Headers["ackq-queue"] != b.queue {
				t.Errorf("%q was parked as %q with %v", d.Type, d.MessageId, d.Headers)
			}
		}
		b.must(w.stop(t))
		if n := len(seen.all()); n != 8 {
			t.Errorf("4 messages with 2 attempts ran %d times", n)
		}
		for _, e := range seen.all() {
			if e.Type == "typed" && !reflect.DeepEqual(e.Headers, want) || e.Type != "typed" && e.Headers != nil || e.RoutingKey != b.queue {
				t.Errorf("attempt %d of %q had key %q and headers %#v", e.Attempt, e.Type, e.RoutingKey, e.Headers)
			}
		}
	})
}

func TestAllEndsWithItsContextOrClose(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		ids := b.fill(3)
		c := b.consumer()
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		var held []*envelope.Envelope
		var last error
		for e, err := range c.All(ctx) {
			if last = err; err == nil {
				if held = append(held, e); len(held) == 2 {
					cancel()
				}
			}
		}
		if len(held) != 2 || held[0].ID != ids[0] || !errors.Is(last, context.Canceled) {
			t.Fatalf("got %d and then %v", len(held), last)
		}

		closed := make(chan error, 1)
		for e, err := range c.All(b.ctx) {
			b.must(err)
			held = append(held, e)
			go func() { closed <- c.Close(b.ctx) }()
		}
		for _, e := range held { // the drain waits for these
			b.must(e.Ack())
		}
		b.must(rig.Receive(t, "Close", closed))
		if _, err := c.Next(b.ctx); !errors.Is(err, consumer.ErrClosed) {
			t.Fatalf("Next after Close returned %v", err)
		}
		b.left(0, 0)
	})
}

func TestAutoModeSendsNoQosAndNoAcks(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Acking, b.cfg.Workers = acking.Auto, 4
		var seen rig.Ledger
		seen.Sent(b.fill(1000)...)
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			defer seen.Handled(e.ID)
			if err := errors.Join(e.Ack(), e.Ack(), e.Commit(ctx)); err != nil {
				t.Errorf("Ack or Commit: %v", err)
			}
			for _, err := range []error{e.Retry(errBoom), e.RetryAfter(1, errBoom), e.Postpone(1), e.Requeue(), e.DeadLetter(errBoom)} {
				if !errors.Is(err, envelope.ErrAutoAcked) {
					t.Errorf("a verdict returned %v", err)
				}
			}
			return nil
		})
		seen.Wait(t)
		b.must(w.stop(t))
		for _, method := range []uint16{proxy.BasicQos, proxy.BasicAck, proxy.BasicReject, proxy.BasicNack} {
			if n := b.proxy.Sent(proxy.Basic, method); n > 0 {
				t.Errorf("sent basic method %d %d times", method, n)
			}
		}
		if len(seen.Duplicates()) > 0 || b.logs.Count("level=ERROR") > 0 {
			t.Error(seen.String())
		}
		b.left(0, 0)
	})
}
