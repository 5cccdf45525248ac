package service_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

var errJob = errors.New("the job failed")

func TestAllPartsDrainUnderOneDeadline(t *testing.T) {
	virtually(t, service.Config{Workers: 8, Drain: 10 * time.Second}, func(w *world) {
		w.Handle(consumer.Config{Queue: "quick"}, taking(2*time.Second))
		w.Handle(consumer.Config{Queue: "slow", Drain: time.Hour}, taking(time.Hour))
		w.HandleBatch(consumer.Config{Queue: "batches"}, func(context.Context, []*envelope.Envelope) error { time.Sleep(time.Hour); return nil })
		w.HandleStream(stream.Config{Stream: "events"}, taking(time.Hour))
		w.Go("deaf", func(context.Context) error { time.Sleep(time.Hour); return nil })
		w.Go("good", func(ctx context.Context) error { <-ctx.Done(); time.Sleep(5 * time.Second); return ctx.Err() })
		w.wantProbes(200, 503)
		w.start()
		for _, name := range []string{"quick", "slow", "batches", "events"} {
			w.send(name, 1)
		}
		time.Sleep(time.Second)
		w.wantProbes(200, 200)
		w.stop()
		time.Sleep(5 * time.Second)
		w.wantProbes(200, 503) // although one queue has closed

		took, err := w.drain()
		wantError(t, err, `queue "slow"`, `queue "batches"`, `stream "events"`, `job "deaf"`)
		if took != 6*time.Second || !errors.As(err, new(*health.DrainError)) || strings.Contains(err.Error(), "quick") || strings.Contains(err.Error(), "good") {
			t.Errorf("after 5s and %v Run returned %v", took, err)
		}
		w.wantIn("quick", 0)
		w.wantIn("slow", 1)
		w.wantProbes(503, 503)
		if !strings.Contains(w.logged(), "a Drain is cut") {
			t.Errorf("the log is %s", w.logged())
		}
	})
}

func TestPublishersCloseLast(t *testing.T) {
	for blocked, want := range map[time.Duration]error{20 * time.Second: nil, time.Hour: publisher.ErrUnconfirmed} {
		virtually(t, service.Config{}, func(w *world) {
			check(w.Conn().DeclareQueue(w.Context(), "out", broker.QueueOptions{}))
			pub := must(w.Publisher(w.Context(), publisher.Config{}))
			w.Handle(consumer.Config{Queue: "in"}, func(ctx context.Context, e *envelope.Envelope) error {
				<-e.Draining()
				w.mq.BlockPublishers(true)
				time.AfterFunc(blocked, func() { w.mq.BlockPublishers(false) })
				time.Sleep(time.Second)
				must(pub.Send(ctx, "out", envelope.Message{}))
				return e.Ack()
			})
			w.start()
			w.send("in", 1)
			if took, err := w.drain(); !errors.Is(err, want) || took < min(blocked, 25*time.Second) || took > 26*time.Second {
				t.Errorf("after %v Run returned %v", took, err)
			} else if want == nil {
				w.wantIn("out", 1)
			}
			if _, err := w.Publisher(w.Context(), publisher.Config{}); !errors.Is(err, service.ErrClosed) {
				t.Errorf("Publisher returned %v", err)
			}
		})
	}
}

func TestAFailedJobDrainsTheOthers(t *testing.T) {
	for says, fail := range map[string]func() error{
		"the job failed":      func() error { return errJob },
		"context canceled":    func() error { return context.Canceled }, // not its own
		"panic: boom":         func() error { panic("boom") },
		"ended its goroutine": func() error { runtime.Goexit(); return nil },
	} {
		virtually(t, service.Config{}, func(w *world) {
			w.Handle(consumer.Config{Queue: "q"}, taking(70*time.Second))
			w.Go("brief", func(context.Context) error { return nil })
			w.Go("relay", func(context.Context) error { time.Sleep(time.Minute); return fail() })
			w.start()
			began := time.Now()
			w.send("q", 2)
			err := <-w.result
			if wantError(t, err, `job "relay"`, says); time.Since(began).Truncate(time.Second) != 70*time.Second || errors.Is(err, errJob) != (says == errJob.Error()) {
				t.Errorf("after %v Run returned %v", time.Since(began), err)
			}
			w.wantIn("q", 1)
		})
	}
}

func TestAJobThatStopsFailsOnlyWithAnErrorOfItsOwn(t *testing.T) {
	virtually(t, service.Config{}, func(w *world) {
		pub := must(w.Publisher(w.Context(), publisher.Config{}))
		w.Go("wraps", func(ctx context.Context) error { <-ctx.Done(); return fmt.Errorf("poll: %w", ctx.Err()) })
		w.Go("publishes", func(ctx context.Context) error { <-ctx.Done(); return pub.Publish(ctx, "q", envelope.Message{}) })
		w.Go("flushes", func(ctx context.Context) error {
			<-ctx.Done()
			return fmt.Errorf("stop: %w", errors.Join(ctx.Err(), errJob))
		})
		w.start()
		if _, err := w.drain(); !errors.Is(err, errJob) || strings.Contains(err.Error(), "wraps") || strings.Contains(err.Error(), "publishes") {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestNothingStartsIfOnePartCannot(t *testing.T) {
	virtually(t, service.Config{}, func(w *world) {
		check(w.Conn().DeclareQueue(w.Context(), "good", broker.QueueOptions{}))
		w.send("good", 1)
		w.Handle(consumer.Config{Queue: "good"}, ack)
		w.Handle(consumer.Config{Queue: "bad", QueueOptions: broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "typo"}}}}, ack)
		w.Go("job", func(context.Context) error { t.Error("the job ran"); return nil })
		wantError(t, w.Service.Run(w.Context()), `queue "bad"`, "typo")
		w.wantIn("good", 1)
	})
}

func TestAStopDuringTheStartIsClean(t *testing.T) {
	virtually(t, service.Config{}, func(w *world) {
		w.mq.RefuseConnections(true)
		w.mq.DropConnections()
		w.Handle(consumer.Config{Queue: "q"}, ack)
		w.start()
		time.Sleep(time.Minute)
		w.wantProbes(200, 503)
		if took, err := w.drain(); took != 0 || err != nil {
			t.Errorf("after %v Run returned %v", took, err)
		}
	})
}

func TestCloseStopsAtOnce(t *testing.T) {
	virtually(t, service.Config{}, func(w *world) {
		w.Handle(consumer.Config{Queue: "q"}, taking(time.Hour))
		w.Go("deaf", func(context.Context) error { time.Sleep(time.Hour); return nil })
		w.start()
		w.send("q", 1)
		wantError(t, w.Service.Run(w.Context()), "already running")
		began := time.Now()
		check(w.Close())
		if err := <-w.result; time.Since(began) > time.Second/2 || !errors.As(err, new(*health.DrainError)) {
			t.Errorf("after %v Run returned %v", time.Since(began), err)
		}
		time.Sleep(time.Second)
		w.wantIn("q", 1)
		if err := w.Service.Run(w.Context()); !errors.Is(err, service.ErrClosed) {
			t.Errorf("a second Run returned %v", err)
		}
		defer func() {
			if recover() == nil {
				t.Error("a handler was added that will never run")
			}
		}()
		w.Handle(consumer.Config{Queue: "late"}, ack)
	})
}

func TestMistakesAreReportedTogetherAndNothingIsDeclared(t *testing.T) {
	virtually(t, service.Config{Workers: 2, Environ: []string{"ACKQ_QUEUE_PAYMENT_WORKERS=2"}}, func(w *world) {
		w.Handle(consumer.Config{Queue: "payments"}, ack)
		w.Handle(consumer.Config{Queue: "payments"}, ack)
		w.Handle(consumer.Config{Queue: "nil"}, nil)
		w.Handle(consumer.Config{Queue: "own", Pool: pool.New(1)}, ack)
		w.HandleStreamBatch(stream.Config{Stream: "s", Weight: -1}, func(context.Context, []*envelope.Envelope) error { return nil })
		w.Go("none", nil)
		wantError(t, w.Service.Run(w.Context()), "envelope.Mux", `"nil": the handler is nil`, `"own": Config.Pool`, "Config.Weight is -1", `job "none"`, "ACKQ_QUEUE_PAYMENT_WORKERS")
		if _, err := w.mq.Messages("payments"); err == nil {
			t.Error("a queue was declared")
		}
	})
	virtually(t, service.Config{}, func(w *world) { wantError(t, w.Service.Run(w.Context()), "nothing to run") })
}

func TestAPausedQueueLeavesTheServiceReadyButAnOutageDoesNot(t *testing.T) {
	virtually(t, service.Config{Environ: []string{"ACKQ_QUEUE_Q_PAUSED=true"}}, func(w *world) {
		w.Handle(consumer.Config{Queue: "q"}, ack)
		w.start()
		w.send("q", 1)
		time.Sleep(time.Minute)
		w.wantIn("q", 1)
		w.wantProbes(200, 200)

		w.mq.RefuseConnections(true)
		w.mq.DropConnections()
		w.wantProbes(200, 503)
		w.mq.RefuseConnections(false)
		check(w.Resume("q"))
		time.Sleep(time.Minute)
		w.wantIn("q", 0)
		check(w.Pause("q"))
		if wantError(t, w.Pause("typo"), `"typo"`); w.Statuses()[0].State != health.Paused {
			t.Errorf("the status is %+v", w.Statuses())
		}
	})
}

func TestPauseTakesTheNamesThatQueuesReturns(t *testing.T) {
	virtually(t, service.Config{}, func(w *world) {
		store := must(offset.OpenFile(filepath.Join(w.TempDir(), "positions")))
		w.Cleanup(func() { _ = store.Close() })
		w.HandleStream(stream.Config{Stream: "s"}, ack)
		w.HandleStream(stream.Config{Stream: "s", Group: "g", Store: store}, ack)
		w.start()
		wantPaused := func(ungrouped, grouped bool) {
			t.Helper()
			time.Sleep(time.Minute)
			if s := w.Statuses(); (s[0].State == health.Paused) != ungrouped || (s[1].State == health.Paused) != grouped {
				t.Errorf("the states are %v and %v; want paused: %t and %t", s[0].State, s[1].State, ungrouped, grouped)
			}
		}
		check(w.Pause(w.Queues()[1]))
		wantPaused(false, true)
		check(w.Pause("s"))
		wantPaused(true, true)
		check(w.Resume(w.Queues()[1]))
		wantPaused(true, false)
		wantError(t, w.Pause("s@other"), `"s@other"`)
	})
}

func TestALongJobStaysLiveWhileItReportsProgress(t *testing.T) {
	virtually(t, service.Config{Workers: 1}, func(w *world) {
		w.Handle(consumer.Config{Queue: "reports"}, func(_ context.Context, e *envelope.Envelope) error {
			for range 10 {
				time.Sleep(time.Minute)
				e.Progress()
			}
			time.Sleep(6 * time.Minute)
			return e.Ack()
		})
		w.Handle(consumer.Config{Queue: "email", HandlerTimeout: time.Second}, func(ctx context.Context, e *envelope.Envelope) error {
			if ctx.Err() != nil || e.Attempt != 1 {
				t.Errorf("attempt %d began with %v", e.Attempt, ctx.Err())
			}
			return e.Ack()
		})
		w.start()
		w.send("reports", 1)
		w.send("email", 1)
		time.Sleep(14 * time.Minute)
		if w.wantProbes(200, 200); w.Statuses()[1].WaitingFor != "pool" {
			t.Errorf("the status is %+v", w.Statuses()[1])
		}
		time.Sleep(90 * time.Second)
		w.wantProbes(503, 503)
		if time.Sleep(time.Minute); w.Statuses()[1].Acked != 1 {
			t.Errorf("the status is %+v", w.Statuses()[1])
		}
	})
}

// outage is a store of positions that fails while err is set.
type outage struct {
	offset.Store
	err atomic.Pointer[error]
}

func (o *outage) Load(ctx context.Context, group, stream string) (int64, bool, error) {
	if err := o.err.Load(); err != nil {
		return 0, false, *err
	}
	return o.Store.Load(ctx, group, stream)
}

func TestTheStartWaitsOnlyForWhatIsUnavailable(t *testing.T) {
	unavailable, refused := fmt.Errorf("no leader: %w", broker.ErrUnavailable), errors.New("access refused")
	start := func(w *world, cause error) *outage {
		file := must(offset.OpenFile(filepath.Join(w.TempDir(), "positions")))
		w.Cleanup(func() { check(file.Close()) })
		store := &outage{Store: file}
		store.err.Store(&cause)
		w.HandleStream(stream.Config{Stream: "s", Group: "g", Store: store}, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
		w.start()
		time.Sleep(20 * time.Second)
		return store
	}
	virtually(t, service.Config{}, func(w *world) {
		store := start(w, unavailable)
		if s := w.Statuses()[0]; s.Ready() || !s.Live() || !errors.Is(s.Err, unavailable) || strings.Count(w.logged(), "cannot start yet") != 1 {
			w.Errorf("while it waits, the status is %+v, and the log is:\n%s", s, w.logged())
		}
		store.err.Store(nil)
		time.Sleep(10 * time.Second)
		if s := w.Statuses()[0]; !s.Ready() || s.Err != nil {
			w.Errorf("afterwards the status is %+v", s)
		}
		must(w.drain())
	})
	virtually(t, service.Config{}, func(w *world) {
		start(w, unavailable)
		if took, err := w.drain(); took > 0 || err != nil {
			w.Errorf("a stop during the wait took %v: %v", took, err)
		}
	})
	virtually(t, service.Config{}, func(w *world) {
		if start(w, refused); !errors.Is(<-w.result, refused) {
			w.Error("Run has returned another error")
		}
	})
}
