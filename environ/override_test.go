package environ_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

// forQ parses settings such as "WORKERS=2 MODE=auto" for the queue q.
func forQ(t *testing.T, settings string) *environ.Settings {
	t.Helper()
	var env []string
	for setting := range strings.FieldsSeq(settings) {
		env = append(env, "ACKQ_QUEUE_Q_"+setting)
	}
	return parse(t, env...)
}

func same[C any](t *testing.T, apply func(C) (C, error), code, want C) {
	t.Helper()
	if got, err := apply(code); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func byID(e *envelope.Envelope) string { return e.ID }

func TestOverrides(t *testing.T) {
	s, p, twice := forQ(t, "WORKERS=3 PREFETCH=10-500 MODE=Manual ATTEMPTS=2 HANDLER_TIMEOUT=0 WEIGHT=4 PAUSED=1"), pool.New(8), retry.Policy{MaxAttempts: 2}
	same(t, s.Consumer, consumer.Config{Queue: "q", Workers: 1, Acking: acking.Auto, HandlerTimeout: time.Second, Pool: p},
		consumer.Config{Queue: "q", Workers: 3, Prefetch: prefetch.Adaptive(10, 500), Retry: twice, Pool: p, Weight: 4})
	same(t, s.Stream, stream.Config{Stream: "q", Workers: 1, Acking: acking.Auto, HandlerTimeout: time.Second, Pool: p},
		stream.Config{Stream: "q", Workers: 3, Prefetch: prefetch.Adaptive(10, 500), Retry: twice, Pool: p, Weight: 4})
	same(t, s.Consumer, consumer.Config{Queue: "other", Workers: 1}, consumer.Config{Queue: "other", Workers: 1})
}

func TestTheLimitsAreThoseOfAConfig(t *testing.T) {
	if _, err := forQ(t, "WORKERS=65535 PREFETCH=65535 ATTEMPTS=1000000 WEIGHT=1000000").Consumer(consumer.Config{Queue: "q", Pool: pool.New(65535)}); err != nil {
		t.Error(err)
	}
}

func TestAutoDropsWhatIsForManualMode(t *testing.T) {
	same(t, forQ(t, "MODE=auto").Consumer, consumer.Config{
		Queue: "q", Prefetch: prefetch.Fixed(5), AckBatch: 2, AckDelay: time.Second, Retry: retry.Policy{MaxAttempts: 2}, Breaker: new(retry.Breaker),
	}, consumer.Config{Queue: "q", Acking: acking.Auto})
	same(t, forQ(t, "MODE=auto PREFETCH=7").Stream, stream.Config{Stream: "q", Retry: retry.Policy{MaxAttempts: 2}, Breaker: new(retry.Breaker)},
		stream.Config{Stream: "q", Acking: acking.Auto, Prefetch: prefetch.Fixed(7)})
}

func TestAttemptsKeepsTheBackOff(t *testing.T) {
	minute := func() backoff.BackOff { return backoff.NewConstantBackOff(time.Minute) }
	cfg, err := forQ(t, "ATTEMPTS=9").Consumer(consumer.Config{Queue: "q", Retry: retry.Policy{MaxAttempts: 2, BackOff: minute}})
	if delay, again := cfg.Retry.Delay(8); err != nil || delay != time.Minute || !again {
		t.Errorf("got %v, %v, %v", delay, again, err)
	}
}

func TestTheRightVariableIsBlamed(t *testing.T) {
	for _, c := range []struct {
		settings, want string
		code           consumer.Config
	}{
		{"MODE=auto ATTEMPTS=2", "Q_ATTEMPTS has no effect with ACKQ_QUEUE_Q_MODE=auto", consumer.Config{}},
		{"MODE=auto PREFETCH=2", "Q_PREFETCH has no effect with ACKQ_QUEUE_Q_MODE=auto", consumer.Config{}},
		{"ATTEMPTS=2", "set ACKQ_QUEUE_Q_MODE=manual", consumer.Config{Acking: acking.Auto}},
		{"WEIGHT=2", "Q_WEIGHT has no effect without a shared pool", consumer.Config{}},
		{"PREFETCH=2 ATTEMPTS=3", "Q_PREFETCH does not fit", consumer.Config{BatchSize: 10}},
		{"PREFETCH=2-9", "use one number", consumer.Config{Key: byID}},
		{"PREFETCH=9 ATTEMPTS=100 HANDLER_TIMEOUT=1s", "Q_ATTEMPTS does not fit", consumer.Config{Key: byID}},
	} {
		c.code.Queue = "q"
		got, err := forQ(t, c.settings+" WORKERS=7").Consumer(c.code)
		says(t, err, c.want, "unset")
		if got.Workers != 0 || err != nil && strings.Contains(err.Error(), "_Q_WORKERS") {
			t.Errorf("%s: %d workers, and %v", c.settings, got.Workers, err)
		}
	}
	_, err := forQ(t, "PREFETCH=2").Stream(stream.Config{Stream: "q", BatchSize: 10})
	says(t, err, "Q_PREFETCH does not fit", "batch of 10")
}

func TestAMistakeInTheCodeBlamesNoVariable(t *testing.T) {
	code := consumer.Config{Queue: "q", Acking: acking.Auto, AckBatch: 1, Drain: -1}
	if _, err := forQ(t, "WORKERS=2 MODE=manual").Consumer(code); err == nil || err.Error() != code.Validate().Error() {
		t.Errorf("got %v", err)
	}
}
