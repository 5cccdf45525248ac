package ackqtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

const day = 24 * time.Hour

func bodies(texts ...string) (messages []envelope.Message) {
	for _, text := range texts {
		messages = append(messages, envelope.Message{Body: []byte(text)})
	}
	return messages
}

func toQueue(queue, body string) ackqtest.Input {
	return ackqtest.Input{Queue: queue, Message: bodies(body)[0]}
}

func wantReport(t *testing.T, r ackqtest.Report, want string) {
	t.Helper()
	if want = strings.ReplaceAll(strings.TrimSpace(want), "\t", ""); r.String() != want {
		t.Errorf("got\n%v\nwant\n%s", r, want)
	}
}

// onceThenAck gives each message the verdict of first, and acks it when it comes back.
func onceThenAck(first func(*envelope.Envelope) error) envelope.Handler {
	seen := map[string]bool{}
	return func(_ context.Context, e *envelope.Envelope) error {
		if seen[e.ID] {
			return e.Ack()
		}
		seen[e.ID] = true
		return first(e)
	}
}

func TestAHandlerRunsThroughAllItsAttempts(t *testing.T) {
	for name, cfg := range map[string]consumer.Config{
		"delay queues": {},
		"in place":     {Key: func(*envelope.Envelope) string { return "k" }},
		"topology of another service": {NoDeclare: true, QueueOptions: broker.QueueOptions{
			Bindings: []broker.Binding{{Exchange: "theirs"}}, DeadLetterExchange: "their letters",
		}},
	} {
		for _, version := range []ackqtest.Version{ackqtest.RabbitMQ42, ackqtest.RabbitMQ43} {
			t.Run(fmt.Sprint(name, version), func(t *testing.T) {
				t.Parallel()
				r := ackqtest.Simulation{Version: version}.RunHandler(t, cfg, charge, bodies("good", "bank is down")...)
				wantReport(t, r, `
					attempts: 6, published: 0, dead letters: 1, elapsed: 15s
					0s: test attempt 1 at "good": acked
					0s: test attempt 1 at "bank is down": retried for 1s: timeout
					1s: test attempt 2 at "bank is down": retried for 2s: timeout
					3s: test attempt 3 at "bank is down": retried for 4s: timeout
					7s: test attempt 4 at "bank is down": retried for 8s: timeout
					15s: test attempt 5 at "bank is down": dead-lettered: timeout
					15s: test dead letter "bank is down": timeout`)
				if d := r.DeadLetters[0]; d.Attempts != 5 || d.RoutingKey != "test" || d.Headers != nil {
					t.Errorf("the dead letter is %+v", d)
				}
			})
		}
	}
}

func TestAChainOfQueues(t *testing.T) {
	late := toQueue("orders", "stolen")
	late.After = time.Hour
	wantReport(t, ackqtest.RunService(t, setup, late, toQueue("orders", "good")), `
		attempts: 4, published: 2, dead letters: 1, elapsed: 1h0m0s
		0s: orders attempt 1 at "good": acked
		0s: payments attempt 1 at "good": acked
		1h0m0s: orders attempt 1 at "stolen": acked
		1h0m0s: payments attempt 1 at "stolen": dead-lettered: card declined
		0s: published "good" to queue "payments"
		1h0m0s: published "stolen" to queue "payments"
		1h0m0s: payments dead letter "stolen": card declined`)
}

func TestPublishingToWhatNobodyDeclared(t *testing.T) {
	for _, exchange := range []string{"", "amq.topic", "missing"} {
		out, m := publisher.Config{Exchange: exchange}, envelope.Message{ID: "1", Type: "t", Headers: map[string]any{"n": 1}}
		r := ackqtest.RunPublishingHandler(t, consumer.Config{}, out, forward, m)
		if len(r.Published) != 1 || len(r.Attempts) != 1 {
			t.Fatal(r)
		} else if p := r.Published[0]; p.Exchange != exchange || p.RoutingKey != "payments" || p.ID != "1" || p.Type != "t" || p.Headers["n"] != int64(1) {
			t.Errorf("it published %+v", p)
		}
		r = ackqtest.Simulation{StrictRouting: true}.RunPublishingHandler(t, consumer.Config{}, out, forward, m)
		if len(r.Published) != 0 || len(r.DeadLetters) != 1 || !errors.Is(r.Attempts[0].Err, publisher.ErrUnroutable) {
			t.Error(r)
		}
	}
}

func TestWorkThatTakesLong(t *testing.T) {
	sleep := func(_ context.Context, e *envelope.Envelope) error { time.Sleep(3 * time.Hour); return e.Ack() }
	for name, c := range map[string]struct {
		cfg      consumer.Config
		h        envelope.Handler
		attempts int
		elapsed  time.Duration
	}{
		"a long postpone": {h: onceThenAck(func(e *envelope.Envelope) error { return e.Postpone(2 * day) }), attempts: 4, elapsed: 2 * day},
		"a requeue":       {h: onceThenAck((*envelope.Envelope).Requeue), attempts: 4, elapsed: 0},
		"a long handler":  {consumer.Config{QueueOptions: broker.QueueOptions{AckTimeout: day}}, sleep, 2, 6 * time.Hour},
		"Auto mode":       {consumer.Config{Acking: acking.Auto}, sleep, 2, 6 * time.Hour},
		"a rate limit":    {consumer.Config{RateLimit: rate.NewLimiter(rate.Every(64*time.Second), 1)}, charge, 2, 64 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			r := ackqtest.RunHandler(t, c.cfg, c.h, bodies("a", "b")...)
			if len(r.Attempts) != c.attempts || r.Elapsed.Round(time.Second) != c.elapsed || r.Attempts[c.attempts-1].Outcome != envelope.Acked || r.Left != nil {
				t.Error(r)
			}
		})
	}
}

func TestAHandlerThatOutlastsTheAckTimeout(t *testing.T) {
	r := ackqtest.RunHandler(t, consumer.Config{}, func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return ctx.Err() }, bodies("a")...)
	if len(r.DeadLetters) != 1 || len(r.Published) != 0 || len(r.Attempts) < 3 || r.Attempts[0].Outcome != envelope.Undecided {
		t.Error(r)
	}
}

func TestTheFirstInputsWaitBeforeHandlersStart(t *testing.T) {
	cfg, messages := consumer.Config{QueueOptions: broker.QueueOptions{Type: broker.Classic, MaxPriority: 5}}, make([]envelope.Message, 200)
	messages[199].Priority = 5
	if r := ackqtest.RunHandler(t, cfg, charge, messages...); len(r.Attempts) != 200 || r.Attempts[0].Priority != 5 {
		t.Error(r)
	}
}

func TestBatchesAndExchanges(t *testing.T) {
	in := func(body string) ackqtest.Input {
		return ackqtest.Input{Exchange: "events", RoutingKey: "order.made", Message: bodies(body)[0]}
	}
	r := ackqtest.RunService(t, func(ctx context.Context, s *service.Service) error {
		opts := broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "events", Key: "order.*"}}}
		s.HandleBatch(consumer.Config{Queue: "q", QueueOptions: opts, BatchSize: 2, BatchWait: time.Minute}, func(ctx context.Context, batch []*envelope.Envelope) (err error) {
			for i, e := range batch {
				err, batch[i] = errors.Join(err, charge(ctx, e)), nil
			}
			return err
		})
		return s.Conn().DeclareExchange(ctx, "events", broker.ExchangeOptions{Type: broker.Topic})
	}, in("a"), in("stolen"), in("c"))
	wantReport(t, r, `
		attempts: 3, published: 0, dead letters: 1, elapsed: 1m0s
		0s: q attempt 1 at "a": acked
		0s: q attempt 1 at "stolen": dead-lettered: card declined
		1m0s: q attempt 1 at "c": acked
		0s: q dead letter "stolen": card declined`)
}

func TestStreams(t *testing.T) {
	for _, partitions := range []int{0, 3} {
		r := ackqtest.RunService(t, func(ctx context.Context, s *service.Service) error {
			opts := stream.Options{Partitions: partitions}
			pub, err := stream.NewPublisher(ctx, s.Conn(), stream.PublisherConfig{Stream: "out", Options: opts})
			s.HandleStream(stream.Config{Stream: "in", Options: opts, Group: "g", Store: slowStore{}}, func(ctx context.Context, e *envelope.Envelope) error {
				if e.Attempt == 1 {
					return e.RetryAfter(time.Hour, errDeclined)
				}
				return errors.Join(pub.Publish(ctx, e.RoutingKey, e.Message), charge(ctx, e))
			})
			return err
		}, ackqtest.Input{Stream: "in", RoutingKey: "customer 7", Message: bodies("stolen")[0]})
		if len(r.Attempts) != 2 || len(r.Published) != 1 || len(r.DeadLetters) != 1 || r.Elapsed < time.Hour {
			t.Fatal(r)
		}
		if p, d := r.Published[0], r.DeadLetters[0]; p.Stream != "out" || p.RoutingKey != "customer 7" || p.Headers != nil || d.Queue != "in" || d.Attempts != 2 {
			t.Errorf("got %+v and %+v", p, d)
		}
	}
}

func TestAStreamThatWaitsForItsStore(t *testing.T) {
	r := ackqtest.RunService(t, func(_ context.Context, s *service.Service) error {
		s.HandleStream(stream.Config{Stream: "s", Store: slowStore{delay: 8 * time.Second}, MaxAhead: 1}, charge)
		return nil
	}, slices.Repeat([]ackqtest.Input{{Stream: "s"}}, 3)...)
	if len(r.Attempts) != 3 {
		t.Error(r)
	}
}

func TestWhatTheBrokerDeadLetters(t *testing.T) {
	r := ackqtest.RunService(t, func(ctx context.Context, s *service.Service) error {
		s.Handle(consumer.Config{Queue: "q", QueueOptions: broker.QueueOptions{MessageTTL: time.Minute}}, charge)
		s.Handle(consumer.Config{Queue: "q.dlq", NoDeclare: true}, charge)
		return errors.Join(s.Conn().DeclareQueue(ctx, "q", broker.QueueOptions{MessageTTL: time.Minute}), s.Pause("q"))
	}, toQueue("q", "a"))
	wantReport(t, r, `
		attempts: 1, published: 0, dead letters: 1, elapsed: 1m0s
		1m0s: q.dlq attempt 1 at "a": acked
		1m0s: q dead letter "a": expired`)
}

func TestAUsersOwnDelayQueues(t *testing.T) {
	r := ackqtest.RunService(t, func(ctx context.Context, s *service.Service) error {
		from := func(key string) []broker.Binding { return []broker.Binding{{Exchange: "amq.direct", Key: key}} }
		to := func(own, next string) error {
			return s.Conn().DeclareQueue(ctx, own, broker.QueueOptions{Bindings: from(own), MessageTTL: time.Hour, DeadLetterExchange: "amq.direct", DeadLetterKey: next})
		}
		s.Handle(consumer.Config{Queue: "q", QueueOptions: broker.QueueOptions{Bindings: from("q")}}, charge)
		return errors.Join(to("first", "second"), to("second", "q"), s.Conn().DeclareQueue(ctx, "theirs", broker.QueueOptions{MessageTTL: 100 * day}))
	}, toQueue("first", "a"), toQueue("theirs", "b"))
	wantReport(t, r, `
		attempts: 1, published: 0, dead letters: 0, elapsed: 2h0m0s
		2h0m0s: q attempt 1 at "a": acked`)
}

func TestStopAfter(t *testing.T) {
	r := ackqtest.Simulation{StopAfter: 10 * time.Minute}.RunHandler(t, consumer.Config{}, func(ctx context.Context, e *envelope.Envelope) error {
		if string(e.Body) == "later" {
			return e.RetryAfter(time.Hour, errDeclined)
		}
		return export(ctx, e)
	}, bodies("later", "running", "waiting")...)
	wantReport(t, r, `
		attempts: 2, published: 0, dead letters: 0, elapsed: 10m0s
		0s: test attempt 1 at "later": retried for 1h0m0s: card declined
		0s: test attempt 1 at "running": requeued
		left in test: 3`)
	if m := r.Left["test"][2]; string(m.Body) != "later" || m.Attempts != 1 || r.Attempts[1].End != 10*time.Minute {
		t.Errorf("the last one left is %+v", m)
	}
}

func TestJobs(t *testing.T) {
	hourly := func(ctx context.Context, s *service.Service) error {
		pub, err := s.Publisher(ctx, publisher.Config{})
		s.Go("hourly", func(ctx context.Context) error {
			for pub.Publish(ctx, "ticks", envelope.Message{}) == nil {
				select {
				case <-time.After(time.Hour):
				case <-ctx.Done():
				}
			}
			return nil
		})
		return err
	}
	for stopAfter, want := range map[time.Duration]int{0: 1, 150 * time.Minute: 3} {
		if r := (ackqtest.Simulation{StopAfter: stopAfter}).RunService(t, hourly); len(r.Published) != want {
			t.Error(r)
		}
	}
}

type hooksOnly struct {
	http.Handler
	hooks observe.Hooks
}

func (h hooksOnly) Hooks() observe.Hooks         { return h.hooks }
func (hooksOnly) Shutdown(context.Context) error { return nil }

func TestTheUsersConfigApplies(t *testing.T) {
	t.Setenv("ACKQ_QUEUE_PAYMENTS_PAUSED", "true")
	var calls atomic.Int64
	hooks := observe.Hooks{
		Start: func(observe.Source, func() health.Status) func() { return func() { calls.Add(1) } },
		Handle: func(ctx context.Context, _ observe.Source, _ []*envelope.Envelope) (context.Context, func(error)) {
			return ctx, func(error) { calls.Add(10) }
		},
		Send: func(context.Context, observe.Outgoing) (map[string]string, func(error)) {
			calls.Add(100)
			return nil, nil
		},
	}
	for _, cfg := range []service.Config{{Dialer: broker.Dialer{Hooks: hooks}}, {Telemetry: hooksOnly{hooks: hooks}}} {
		var log strings.Builder
		cfg.Dialer.Logger, cfg.Addr = slog.New(slog.NewTextHandler(&log, nil)), "no address"
		cfg.Environ = []string{"ACKQ_QUEUE_PAYMENTS_ATTEMPTS=2", "ACKQ_LISTEN=no address", "ACKQ_TLS_CA=no file"}
		r := ackqtest.Simulation{Config: cfg}.RunService(t, setup, toQueue("orders", "bank is down"))
		if n := calls.Swap(0); n != 132 || len(r.Attempts) != 3 || !strings.Contains(log.String(), "dead-lettered") {
			t.Errorf("the hooks counted %d in %v\n%s", n, r, &log)
		}
	}
	if r := ackqtest.RunService(t, setup, toQueue("payments", "good")); len(r.Attempts) != 1 {
		t.Error(r)
	}
}

// An Example has no *testing.T, so this has the same code.
func TestTheExamples(t *testing.T) {
	r := ackqtest.RunHandler(t, consumer.Config{}, charge, envelope.Message{Body: []byte("bank is down")})
	if len(r.DeadLetters) != 1 || r.DeadLetters[0].Attempts != 5 || r.Elapsed != 15*time.Second {
		t.Error(r)
	}
	r = ackqtest.RunPublishingHandler(t, consumer.Config{}, publisher.Config{}, forward, envelope.Message{Body: []byte("good")})
	if len(r.Published) != 1 || r.Published[0].RoutingKey != "payments" {
		t.Error(r)
	}
	r = ackqtest.RunService(t, setup, ackqtest.Input{Queue: "orders", Message: envelope.Message{Body: []byte("stolen")}})
	if len(r.Published) != 1 || len(r.DeadLetters) != 1 || r.DeadLetters[0].Queue != "payments" {
		t.Error(r)
	}
	sim := ackqtest.Simulation{StopAfter: 10 * time.Minute}
	r = sim.RunHandler(t, consumer.Config{Queue: "exports"}, export, envelope.Message{})
	if r.Attempts[0].Outcome != envelope.Requeued || len(r.Left["exports"]) != 1 {
		t.Error(r)
	}
}

// A slowStore keeps no positions, and takes its time over that.
type slowStore struct{ delay time.Duration }

func (slowStore) Load(context.Context, string, string) (int64, bool, error) { return 0, false, nil }

func (s slowStore) Save(context.Context, string, map[string]int64) error {
	time.Sleep(s.delay)
	return nil
}
