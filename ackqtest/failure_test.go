package ackqtest_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

type setupFunc = func(context.Context, *service.Service) error

func handling(cfg consumer.Config, h envelope.Handler) setupFunc {
	cfg.Queue = "q"
	return func(_ context.Context, s *service.Service) error { s.Handle(cfg, h); return nil }
}

func TestFailuresSayWhy(t *testing.T) {
	postpone := func(d time.Duration) setupFunc {
		return handling(consumer.Config{}, func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(d) })
	}
	type sim = ackqtest.Simulation
	hour, q, fine := sim{TimeLimit: time.Hour}, toQueue("q", "a"), handling(consumer.Config{}, charge)
	for name, c := range map[string]struct {
		sim   sim
		setup setupFunc
		in    ackqtest.Input
		says  string // parts, between |
	}{
		"postponed for ever": {hour, postpone(7 * time.Minute), q, `not done after 1h0m0s|"q" is subscribed|1 in delay queues, and a delay ends in 3m0s|56m0s: q attempt 1 at "a": postponed`},
		"the default limit":  {sim{}, postpone(2 * time.Hour), q, "not done after 26h0m0s"},
		"postponed at once":  {sim{AttemptLimit: 50}, postpone(0), q, "not done after 50 attempts|postponed"},
		"a loop in no time": {sim{AttemptLimit: 50}, func(ctx context.Context, s *service.Service) error {
			s.Handle(consumer.Config{Queue: "payments"}, forward(must(s.Publisher(ctx, publisher.Config{}))))
			return nil
		}, toQueue("payments", "a"), "not done after 50 attempts"},
		"a paused queue": {sim{TimeLimit: time.Hour, Config: service.Config{Environ: []string{"ACKQ_QUEUE_Q_PAUSED=true"}}}, fine, q, `"q" is paused|1 waiting`},
		"a paused stream": {hour, func(_ context.Context, s *service.Service) error {
			s.HandleStream(stream.Config{Stream: "s"}, charge)
			return s.Pause("s")
		}, ackqtest.Input{Stream: "s"}, `"s" is paused|1 waiting`},
		"a hang": {hour, handling(consumer.Config{Acking: acking.Auto}, func(ctx context.Context, _ *envelope.Envelope) error {
			<-ctx.Done()
			return nil
		}), q, `"q" is stuck|1 in handlers`},
		"a slow drain": {sim{StopAfter: time.Second}, handling(consumer.Config{}, func(_ context.Context, e *envelope.Envelope) error {
			time.Sleep(time.Hour)
			return e.Ack()
		}), q, `service: queue "q"|drain`},

		"a mistyped queue":    {sim{}, fine, toQueue("typo", "a"), `input for queue "typo"|the service handles ["q"]`},
		"a mistyped stream":   {sim{}, fine, ackqtest.Input{Stream: "typo"}, `input for stream "typo"|the service handles ["q"]`},
		"a mistyped exchange": {sim{}, fine, ackqtest.Input{Exchange: "typo", After: time.Hour}, `input for exchange "typo"|the service handles ["q"]`},
		"no destination":      {sim{}, fine, ackqtest.Input{}, "inputs[0]: set exactly one"},
		"two destinations":    {sim{}, fine, ackqtest.Input{Queue: "q", Stream: "s"}, "set exactly one"},
		"a key for a queue":   {sim{}, fine, ackqtest.Input{Queue: "q", RoutingKey: "k"}, "remove the key"},
		"an early input":      {sim{}, fine, ackqtest.Input{Queue: "q", After: -1}, "negative"},
		"after the stop":      {sim{StopAfter: 1}, fine, ackqtest.Input{Queue: "q", After: 1}, "raise Simulation.StopAfter"},
		"after the limit":     {hour, fine, ackqtest.Input{Queue: "q", After: day}, "raise Simulation.TimeLimit"},
		"a negative limit":    {sim{TimeLimit: -1}, fine, q, "cannot be negative"},
		"no such version":     {sim{Version: 9}, fine, q, "use RabbitMQ42"},
		"a late stop":         {sim{TimeLimit: 1, StopAfter: 2}, fine, q, "remove TimeLimit"},

		"no setup":         {sim{}, nil, q, "setup is nil"},
		"a bad service":    {sim{Config: service.Config{Workers: -1}}, fine, q, "Config.Workers is -1"},
		"a bad consumer":   {sim{}, handling(consumer.Config{AckBatch: -1}, charge), q, "AckBatch"},
		"setup fails":      {sim{}, func(context.Context, *service.Service) error { return errDeclined }, q, "setup: card declined"},
		"setup exits":      {sim{}, func(context.Context, *service.Service) error { runtime.Goexit(); return nil }, q, "return an error instead"},
		"setup never ends": {hour, func(ctx context.Context, s *service.Service) error { _ = fine(ctx, s); return s.Run(ctx) }, q, "leave Run to ackqtest"},
		"a job fails": {sim{}, func(ctx context.Context, s *service.Service) error {
			s.Go("relay", func(context.Context) error { time.Sleep(time.Second); return errDeclined })
			return fine(ctx, s)
		}, q, `job "relay": card declined`},
		"a job fails at once": {sim{}, func(ctx context.Context, s *service.Service) error {
			s.Go("relay", func(context.Context) error { return errDeclined })
			return fine(ctx, s)
		}, q, `job "relay": card declined`},
	} {
		t.Run(name, func(t *testing.T) {
			c.sim.AllowFailure = true
			r := c.sim.RunService(t, c.setup, c.in)
			for part := range strings.SplitSeq(c.says, "|") {
				if r.Err == nil || !strings.Contains(r.Err.Error(), part) || strings.Contains(r.Err.Error(), "goroutine was still") {
					t.Errorf("want %q in %v", part, r)
				}
			}
			if strings.Contains(c.says, errDeclined.Error()) && !errors.Is(r.Err, errDeclined) {
				t.Errorf("it does not wrap the cause: %v", r.Err)
			}
		})
	}
}

// The handler's goroutine never ends and the test fails, so it needs a process of its own.
func TestAHandlerThatNeverReturnsFailsOnlyItsTest(t *testing.T) {
	const child = "ACKQ_TEST_HANG"
	if os.Getenv(child) != "" {
		t.Run("hangs", func(t *testing.T) {
			ackqtest.Simulation{TimeLimit: 10 * time.Minute}.RunHandler(t, consumer.Config{}, func(context.Context, *envelope.Envelope) error { select {} }, bodies("a")...)
			t.Log("not reached")
		})
		t.Log("the next test runs")
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1")
	out, err := cmd.CombinedOutput()
	text := string(out)
	for _, part := range []string{`at=0s level=INFO msg="ackq: the service has started"`, `"test" is stuck`, "a goroutine was still blocked", "the next test runs"} {
		if err == nil || !strings.Contains(text, part) || strings.Contains(text, "not reached") || strings.Contains(text, "panic") || strings.Contains(text, "DATA RACE") {
			t.Fatalf("want %q, and got %v:\n%s", part, err, text)
		}
	}
}
