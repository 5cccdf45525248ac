package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

// waitsFor returns the Status once it gives that word, and a reason.
func (b *bed) waitsFor(c *consumer.Consumer, word string) (s health.Status) {
	b.t.Helper()
	rig.Eventually(b.t, "the consumer waits for "+word, func() bool {
		s = c.Status()
		return s.WaitingFor == word && s.Reason != ""
	})
	return s
}

// parkNowhere makes every dead-letter copy fail, and returns what mends that.
func (b *bed) parkNowhere() (mend func()) {
	exchange := mq.Exchange(b.t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
	b.cfg.QueueOptions.DeadLetterExchange = exchange
	return func() {
		b.must(b.conn.DeclareQueue(b.ctx, mq.Queue(b.t), broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange}}}))
	}
}

func TestStatusSaysWhyAWorkerIsIdle(t *testing.T) {
	t.Parallel()
	block := func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return ctx.Err() }
	ack := func(_ context.Context, e *envelope.Envelope) error { return e.Ack() }
	for word, c := range map[string]struct {
		adjust  func(*consumer.Config)
		handler envelope.Handler
		says    string
	}{
		"key":  {func(cfg *consumer.Config) { cfg.Key = sameKey }, block, `key "k"`},
		"rate": {func(cfg *consumer.Config) { cfg.RateLimit = rate.NewLimiter(0.001, 1) }, ack, "rate limit"},
		"retry": {
			func(cfg *consumer.Config) { cfg.QueueOptions.Exclusive = true },
			func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(10 * time.Minute) }, "run again",
		},
		"breaker": {
			func(cfg *consumer.Config) { cfg.Breaker = &retry.Breaker{Sample: 1, ProbeInterval: time.Minute} },
			func(context.Context, *envelope.Envelope) error { return errBoom }, "circuit breaker",
		},
	} {
		t.Run(word, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			b.cfg.Workers = 2
			c.adjust(&b.cfg)
			w := b.run(c.handler)
			b.await(w.Consumer, health.Subscribed)
			if s := w.Status(); s.Reason != "" {
				t.Errorf("with nothing in hand the reason is %q", s.Reason)
			}
			mq.Fill(t, b.queue, 5)
			if s := b.waitsFor(w.Consumer, word); !strings.Contains(s.Reason, c.says) {
				t.Errorf("the reason is %q", s.Reason)
			}
		})
	}

	t.Run("requeue", func(t *testing.T) {
		t.Parallel()
		b := newBed(t, "quorum")
		b.fill(1)
		b.waitsFor(b.run(func(_ context.Context, e *envelope.Envelope) error { return e.Requeue() }).Consumer, "retry")
	})

	t.Run("batch, pause and drain", func(t *testing.T) {
		t.Parallel()
		b := newBed(t, "quorum")
		b.cfg.Workers, b.cfg.BatchSize, b.cfg.BatchWait = 2, 3, time.Hour
		b.fill(4)
		c, release := b.consumer(), make(chan struct{})
		go func() {
			_ = c.RunBatch(b.ctx, func(context.Context, []*envelope.Envelope) error { <-release; return errBoom })
		}()
		rig.Eventually(t, "one batch runs", func() bool { return c.Status().Active == 3 })
		b.waitsFor(c, "batch")
		c.Pause()
		b.waitsFor(c, "pause")
		closed := make(chan error, 1)
		go func() { closed <- c.Close(b.ctx) }()
		b.waitsFor(c, "drain")
		close(release)
		if b.must(rig.Receive(t, "Close to return", closed)); c.Status().Reason != "" {
			t.Errorf("once closed it is %+v", c.Status())
		}
	})
}

func TestAPostponedKeyThatFillsTheWindowIsReported(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		s := newScope(b)
		b.cfg.Workers, b.cfg.Key, b.cfg.Prefetch = 4, byCorrelation, prefetch.Fixed(8)
		b.fill(0)
		for i := range 20 {
			mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: fmt.Sprint("m", i), CorrelationId: map[bool]string{true: "hot", false: "cold"}[i < 19]})
		}
		w := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(15 * time.Minute) })
		b.await(w.Consumer, health.Stalled)
		status := b.waitsFor(w.Consumer, "key")
		for _, want := range []string{`7 behind key "hot"`, `"m0"`, "runs again in 1", "window of 8 is full"} {
			if !strings.Contains(status.Reason, want) || status.Err == nil {
				t.Errorf("the reason lacks %s: %+v", want, status)
			}
		}
		b.logged(`behind key \"hot\"`)
		probes := httptest.NewServer(health.Handler(w))
		defer probes.Close()
		if code, body := fetch(t, probes.URL+"/readyz"); code != http.StatusServiceUnavailable || !strings.Contains(body, `"waiting_for":"key"`) || !strings.Contains(body, "hot") {
			t.Errorf("/readyz gives %d %s", code, body)
		}
		s.reaches("ackq.waiting", "key", 1)
	})
}

func TestAConsumerThatCannotCarryOutAVerdictIsNotReady(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		mend := b.parkNowhere()
		b.cfg.Prefetch = prefetch.Fixed(100)
		b.fill(1)
		w := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
		b.await(w.Consumer, health.Stalled)
		if s := b.waitsFor(w.Consumer, "copy"); s.Ready() || !s.Live() || s.Err == nil {
			t.Errorf("it is %+v", s)
		}
		mend()
		rig.Eventually(t, "it is ready again", func() bool { s := w.Status(); return s.Ready() && s.Reason == "" && s.Err == nil })
	})
}

func TestCommitReturnsWhenItsCopyIsGivenUp(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.parkNowhere()
		b.cfg.Drain = time.Hour
		b.fill(1)
		committed := make(chan error, 1)
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			committed <- errors.Join(e.DeadLetter(errBoom), e.Commit(ctx))
			return nil
		})
		b.logged("copy failed")
		b.must(w.stop(t))
		if err := rig.Receive(t, "Commit to return", committed); !errors.Is(err, envelope.ErrStale) {
			t.Errorf("Commit returned %v", err)
		}
		b.holds(b.queue, 1)
	})
}

func TestDroppedMessagesAreCounted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		adjust  func(*consumer.Config)
		handler envelope.Handler
	}{
		"no dead-letter target": {
			func(cfg *consumer.Config) { cfg.QueueOptions.NoDeadLetter = true },
			func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) },
		},
		"a failure in Auto mode": {
			func(cfg *consumer.Config) { cfg.Acking = acking.Auto },
			func(context.Context, *envelope.Envelope) error { return errBoom },
		},
		"Auto mode at shutdown": {
			func(cfg *consumer.Config) { cfg.Acking, cfg.Drain = acking.Auto, time.Millisecond },
			func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return ctx.Err() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			s := newScope(b)
			c.adjust(&b.cfg)
			b.fill(5)
			w := b.run(c.handler)
			rig.Eventually(t, "all have arrived", func() bool { s := w.Status(); return int(s.HandedOut)+s.Waiting == 5 })
			if b.cfg.Drain == 0 {
				rig.Eventually(t, "all are handed out", func() bool { return w.Status().HandedOut == 5 })
			}
			_ = w.stop(t)
			s.reaches("ackq.dropped", "", 5)
			if got := w.Status().Dropped; got != 5 {
				t.Errorf("%d were dropped", got)
			}
		})
	}
}
