package retry_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/retry"
)

func constant(d time.Duration) func() backoff.BackOff {
	return func() backoff.BackOff { return backoff.NewConstantBackOff(d) }
}

func TestDelays(t *testing.T) {
	const s = time.Second
	tripling := func() backoff.BackOff {
		return &backoff.ExponentialBackOff{InitialInterval: s, Multiplier: 3, MaxInterval: time.Hour, Clock: backoff.SystemClock}
	}
	twice := func() backoff.BackOff { return backoff.WithMaxRetries(constant(s)(), 2) }
	for _, tc := range []struct {
		name   string
		policy retry.Policy
		want   []time.Duration // until it dead-letters
	}{
		{"zero value", retry.Policy{}, []time.Duration{s, 2 * s, 4 * s, 8 * s}},
		{"no retries", retry.Policy{MaxAttempts: 1}, nil},
		{"the default is capped", retry.Policy{MaxAttempts: 11}, []time.Duration{s, 2 * s, 4 * s, 8 * s, 16 * s, 32 * s, 64 * s, 128 * s, 256 * s, 256 * s}},
		{"a BackOff is reset, then advanced", retry.Policy{MaxAttempts: 4, BackOff: tripling}, []time.Duration{s, 3 * s, 9 * s}},
		{"Stop comes before MaxAttempts", retry.Policy{MaxAttempts: 9, BackOff: twice}, []time.Duration{s, s}},
		{"too short", retry.Policy{MaxAttempts: 2, BackOff: constant(0)}, []time.Duration{50 * time.Millisecond}},
		{"too long", retry.Policy{MaxAttempts: 2, BackOff: constant(math.MaxInt64)}, []time.Duration{1 << 28 * s}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []time.Duration
			for attempt := 1; attempt < 20; attempt++ {
				if d, again := tc.policy.Delay(attempt); again {
					got = append(got, d)
				}
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

type counter struct{ steps int }

func (*counter) Reset() {}

func (c *counter) NextBackOff() time.Duration {
	c.steps++
	return time.Second
}

// The attempt comes from a header, which any producer can set.
func TestDelayOfAnAbsurdAttempt(t *testing.T) {
	p := retry.Policy{MaxAttempts: math.MaxInt}
	for attempt, want := range map[int]time.Duration{-5: time.Second, 0: time.Second, 1 << 30: 256 * time.Second} {
		if got, again := p.Delay(attempt); got != want || !again {
			t.Errorf("Delay(%d) = %v, %v; want %v", attempt, got, again, want)
		}
	}
	c := new(counter)
	p.BackOff = func() backoff.BackOff { return c }
	if _, again := p.Delay(1 << 30); !again || c.steps > 1<<16 {
		t.Errorf("it reported %v after %d steps", again, c.steps)
	}
}

func TestPermanent(t *testing.T) {
	cause := errors.New("declined")
	err := fmt.Errorf("charge: %w", retry.Permanent(cause))
	if !errors.As(err, new(*backoff.PermanentError)) || !errors.Is(err, cause) || err.Error() != "charge: declined" {
		t.Errorf("%q has lost its mark, its cause or its text", err)
	}
	if err := retry.Permanent(nil); err != nil {
		t.Errorf("Permanent(nil) = %v", err)
	}
}

func TestDeclareChecksItsArguments(t *testing.T) {
	for _, tc := range []struct {
		conn        *broker.Conn
		queue, want string
	}{
		{nil, "q", "conn is nil"},
		{new(broker.Conn), "", "needs a name"},
		{new(broker.Conn), strings.Repeat("q", 239), "the limit is 238"},
	} {
		if err := retry.Declare(context.Background(), tc.conn, tc.queue, time.Second); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("the error is %v, want %q", err, tc.want)
		}
	}
}
