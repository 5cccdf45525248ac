package rpc_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/rpc"
)

func TestARequestThatExpiresInTheWindowIsNotRun(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{Prefetch: prefetch.Fixed(10)}, after(5*time.Second, echo))
		first, second := f.start(time.Minute), f.start(time.Second)
		f.must(f.plain(nil).Publish("", "q", false, false, amqp.Publishing{ReplyTo: "replies", Expiration: "1000", Timestamp: time.Now()}))
		f.must(f.plain(nil).Publish("", "q", false, false, amqp.Publishing{ReplyTo: "replies", Expiration: "1000"}))
		f.must(<-first)
		f.wantError(<-second, context.DeadlineExceeded, "")
		f.wantEnd(1, 0, rpc.ServerStats{Replied: 1, Expired: 3})
	})
}

func TestARetryAfterTheDeadlineIsNotRun(t *testing.T) {
	slowRetry := func(_ context.Context, e *envelope.Envelope) error { return e.RetryAfter(2*time.Second, errBoom) }
	t.Run("Client", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, slowRetry)
			f.wantRemote(<-f.start(3*time.Second), "boom")
			f.wantEnd(2, 1, rpc.ServerStats{Failed: 1})
		})
	})
	t.Run("only an expiration", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, slowRetry)
			f.must(f.plain(nil).Publish("", "q", false, false, amqp.Publishing{ReplyTo: "replies", CorrelationId: "1", Expiration: "3000"}))
			f.wantEnd(2, 1, rpc.ServerStats{Failed: 1})
		})
	})
	t.Run("a key is not held", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{Key: func(*envelope.Envelope) string { return "k" }}, slowRetry)
			f.wantRemote(<-f.start(time.Second), "boom")
			f.wantRemote(<-f.start(time.Second), "boom")
			f.wantEnd(2, 2, rpc.ServerStats{Failed: 2})
		})
	})
	t.Run("a postponement", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(2 * time.Second) })
			f.wantError(<-f.start(time.Second), context.DeadlineExceeded, "")
			f.wantEnd(1, 0, rpc.ServerStats{Expired: 1})
		})
	})
}

func TestTheHandlerStopsAtTheDeadline(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{Retry: retry.Policy{MaxAttempts: 1}}, untilDone)
		f.wantError(<-f.start(time.Second), context.DeadlineExceeded, "")
		f.wantEnd(1, 0, rpc.ServerStats{Expired: 1})
	})
}

func TestAPermanentErrorAfterTheDeadlineIsADeadLetter(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, after(2*time.Second, func(context.Context, *envelope.Envelope) error { return retry.Permanent(errBoom) }))
		f.wantError(<-f.start(time.Second), context.DeadlineExceeded, "")
		f.wantEnd(1, 1, rpc.ServerStats{Failed: 1})
	})
}

func TestTheHandlersDeadline(t *testing.T) {
	const never, notRun = time.Duration(-1), time.Duration(-2)
	for name, c := range map[string]struct {
		header, skew time.Duration // a header of 0 is left out
		expiration   string
		noCaller     bool
		want         time.Duration
	}{
		"header":                   {header: time.Second, expiration: "5000", want: time.Second},
		"header alone":             {header: time.Hour, want: time.Hour},
		"expiration alone":         {expiration: "5000", want: 5 * time.Second},
		"neither":                  {want: never},
		"no caller":                {expiration: "5000", noCaller: true, want: never},
		"a copied header":          {header: -time.Hour, noCaller: true, want: never},
		"caller's clock is ahead":  {header: time.Hour, expiration: "5000", want: 5 * time.Second},
		"caller's clock is behind": {header: -time.Second, expiration: "5000", want: notRun},
		"ClockSkew":                {header: -time.Second, skew: 3 * time.Second, expiration: "5000", want: 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.configure(rpc.ServerConfig{ClockSkew: c.skew})
				left := make(chan time.Duration, 1)
				f.serve(consumer.Config{}, func(ctx context.Context, e *envelope.Envelope) error {
					if at, ok := ctx.Deadline(); ok {
						left <- time.Until(at)
					} else {
						left <- never
					}
					return e.Ack()
				})
				p := amqp.Publishing{Expiration: c.expiration, Timestamp: time.Now().Add(-time.Hour)} // as for an old event
				if !c.noCaller {
					p.ReplyTo = "replies"
				}
				if c.header != 0 {
					p.Headers = amqp.Table{"x-ackq-deadline": time.Now().Add(c.header).UnixMilli()}
				}
				f.must(f.plain(nil).Publish("", "q", false, false, p))
				got := notRun
				select {
				case got = <-left:
				case <-time.After(time.Minute):
				}
				if got != c.want {
					f.t.Errorf("the handler has %v, want %v", got, c.want)
				}
			})
		})
	}
}
