package rpc_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/rpc"
)

func TestTheFinalFailureReachesTheCaller(t *testing.T) {
	deadLetter := func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) }
	auto := consumer.Config{Acking: acking.Auto}
	for name, c := range map[string]struct {
		cfg        consumer.Config
		handler    envelope.Handler
		text       string
		runs, dead int
	}{
		"last attempt": {handler: fail, text: "boom", runs: 5, dead: 1},
		"in place":     {cfg: consumer.Config{Key: func(*envelope.Envelope) string { return "k" }}, handler: fail, text: "boom", runs: 5, dead: 1},
		"own retry":    {handler: func(_ context.Context, e *envelope.Envelope) error { return e.RetryAfter(0, errBoom) }, text: "boom", runs: 5, dead: 1},
		"permanent":    {handler: func(context.Context, *envelope.Envelope) error { return retry.Permanent(errBoom) }, text: "boom", runs: 1, dead: 1},
		"dead letter":  {handler: deadLetter, text: "boom", runs: 1, dead: 1},
		"no cause":     {handler: func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(nil) }, text: "no cause", runs: 1, dead: 1},
		"undecodable":  {handler: envelope.JSON(func(context.Context, *envelope.Envelope, int) error { return nil }), text: "decode the body", runs: 1, dead: 1},
		"no route":     {handler: new(envelope.Mux).Serve, text: envelope.ErrNoRoute.Error(), runs: 1, dead: 1},
		"panic":        {handler: func(context.Context, *envelope.Envelope) error { panic("secret") }, text: "the handler panicked", runs: 5, dead: 1},
		"Goexit":       {handler: func(context.Context, *envelope.Envelope) error { runtime.Goexit(); return nil }, text: "goroutine", runs: 5, dead: 1},
		"no verdict":   {handler: func(context.Context, *envelope.Envelope) error { return nil }, text: "rpc.Reply", runs: 5, dead: 1},
		"timeout":      {cfg: consumer.Config{HandlerTimeout: time.Second}, handler: untilDone, text: "deadline exceeded", runs: 5, dead: 1},
		"invalid reply": {handler: func(ctx context.Context, e *envelope.Envelope) error {
			return rpc.Reply(ctx, e, envelope.Message{TTL: -1})
		}, text: "TTL is", runs: 1, dead: 1},
		"Auto":             {cfg: auto, handler: fail, text: "boom", runs: 1},
		"Auto dead letter": {cfg: auto, handler: deadLetter, text: "boom", runs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.serve(c.cfg, c.handler)
				_, err := f.call(time.Minute, "{")
				f.wantRemote(err, c.text)
				f.wantEnd(c.runs, c.dead, rpc.ServerStats{Failed: 1})
			})
		})
	}
}

func TestOtherVerdictsAreSilent(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, f.server.Wrap(func(ctx context.Context, e *envelope.Envelope) error {
			switch f.runs.Load() {
			case 1:
				return errBoom
			case 2:
				return e.Postpone(time.Second)
			case 3:
				return e.Requeue()
			}
			return echo(ctx, e)
		}))
		f.wantEcho()
		f.wantEnd(4, 0, rpc.ServerStats{Replied: 1})
	})
}

func TestALastAttemptInADrainIsNotFinal(t *testing.T) {
	withFixture(t, func(f *fixture) {
		c := f.serve(consumer.Config{Retry: retry.Policy{MaxAttempts: 1}}, func(_ context.Context, e *envelope.Envelope) error {
			<-e.Draining()
			return errBoom
		})
		result := f.start(time.Minute)
		f.must(c.Close(f.ctx))
		f.serve(consumer.Config{}, echo)
		f.must(<-result)
		f.wantEnd(2, 0, rpc.ServerStats{Replied: 1})
	})
}

func TestReplyIsAVerdict(t *testing.T) {
	for _, mode := range []acking.Mode{acking.Manual, acking.Auto} {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{Acking: mode}, func(ctx context.Context, e *envelope.Envelope) error {
				body := []byte("hello")
				err := rpc.Reply(ctx, e, envelope.Message{Body: body})
				clear(body)
				f.wantError(rpc.Reply(ctx, e, envelope.Message{}), envelope.ErrFinalized, "")
				if err != nil || e.Retry(errBoom) == nil || e.Verdict().Outcome != envelope.Acked {
					f.t.Errorf("Reply returned %v, and the verdict is %v", err, e.Verdict())
				}
				return errBoom
			})
			f.wantEcho()
			f.wantEnd(1, 0, rpc.ServerStats{Replied: 1})
		})
	}
}

func TestCommitSendsTheReply(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, func(ctx context.Context, e *envelope.Envelope) error {
			if err := errors.Join(echo(ctx, e), e.Commit(ctx)); err != nil || f.server.Stats().Replied != 1 {
				f.t.Errorf("after Commit: %v, %+v", err, f.server.Stats())
			}
			return nil
		})
		f.wantEcho()
		f.wantEnd(1, 0, rpc.ServerStats{Replied: 1})
	})
}

func TestACommitThatStopsWaitingLosesNothing(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, func(ctx context.Context, e *envelope.Envelope) error {
			ended, cancel := context.WithCancel(ctx)
			cancel()
			f.wantError(errors.Join(echo(ctx, e), e.Commit(ended)), context.Canceled, "")
			return nil
		})
		f.wantEcho()
		f.wantEnd(1, 0, rpc.ServerStats{Replied: 1, Unsent: 1})
	})
}

func TestTheAckWaitsForTheConfirm(t *testing.T) {
	withFixture(t, func(f *fixture) {
		c := f.serve(consumer.Config{}, after(time.Second, echo))
		result := f.start(time.Minute)
		f.broker.BlockPublishers(true)
		if time.Sleep(10 * time.Second); c.Status().Acked != 0 {
			f.t.Error("the request was acked first")
		}
		f.broker.BlockPublishers(false)
		f.must(<-result)
		f.wantEnd(1, 0, rpc.ServerStats{Replied: 1})
	})
}

func TestAnUnconfirmedReplyDoesNotHoldUpAShutdown(t *testing.T) {
	withFixture(t, func(f *fixture) {
		c := f.serve(consumer.Config{Drain: 2 * time.Second}, after(time.Second, echo))
		f.start(time.Hour)
		f.broker.BlockPublishers(true)
		_ = c.Close(f.ctx)
		if n := len(f.messages("q")); n != 1 || f.server.Stats().Unsent != 1 {
			f.t.Errorf("%d requests went back, %+v", n, f.server.Stats())
		}
	})
}

func TestAReplyThatIsRefused(t *testing.T) {
	t.Run("full queue", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, echo)
			ch := f.plain(amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
			f.must(ch.Publish("", "q", false, false, amqp.Publishing{ReplyTo: "replies"}))
			f.wantEnd(1, 1, rpc.ServerStats{Unsent: 2})
		})
	})
	t.Run("wrong user", func(t *testing.T) {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, func(ctx context.Context, e *envelope.Envelope) error {
				return rpc.Reply(ctx, e, envelope.Message{UserID: "another"})
			})
			f.wantRemote(<-f.start(time.Minute), "its reply could not be sent")
			f.wantEnd(1, 1, rpc.ServerStats{Unsent: 1, Failed: 1})
		})
	})
}

func TestNoCallerIsNoFailure(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, echo)
		ch := f.plain(nil)
		f.must(ch.Publish("", "q", false, false, amqp.Publishing{ReplyTo: "gone"}))
		f.must(ch.Publish("", "q", false, false, amqp.Publishing{}))
		f.wantEnd(2, 0, rpc.ServerStats{Gone: 1})
	})
}

func TestAClosedServerRunsNothing(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, echo)
		f.must(f.server.Close(f.ctx))
		f.wantError(<-f.start(5*time.Second), context.DeadlineExceeded, "")
		if n := f.runs.Load(); n != 0 {
			f.t.Errorf("%d runs", n)
		}
	})
}

func TestAReplyHasTheRequestsID(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, echo)
		ch := f.plain(nil)
		for _, p := range []amqp.Publishing{{CorrelationId: "c", MessageId: "m"}, {MessageId: "m"}, {}} {
			p.ReplyTo, p.Headers = "replies", amqp.Table{"x-ackq-error": "not a failure"}
			f.must(ch.Publish("", "q", false, false, p))
		}
		synctest.Wait()
		for _, want := range []string{"c", "m", ""} {
			if d, ok, _ := ch.Get("replies", true); !ok || d.CorrelationId != want || d.ReplyTo != "" || len(d.Headers) > 0 {
				f.t.Errorf("want %q, got %+v", want, d)
			}
		}
	})
}

func TestErrorText(t *testing.T) {
	withFixture(t, func(f *fixture) {
		h := func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errors.New(string(e.Body))) }
		c := f.serve(consumer.Config{}, h)
		_, err := f.call(time.Minute, "dial postgres://app:s3c@ret@db:5432/x, then http://host:80/a@b")
		f.wantRemote(err, "dial postgres://app:xxxxx@db:5432/x, then http://host:80/a@b")

		var remote *rpc.RemoteError
		_, err = f.call(time.Minute, "\xffa"+strings.Repeat("é", 100_000))
		if !errors.As(err, &remote) || len(remote.Text) > 1024 || !utf8.ValidString(remote.Text) || !strings.HasSuffix(remote.Text, "é...") {
			f.t.Errorf("the error is %v", err)
		}

		f.must(c.Close(f.ctx))
		f.configure(rpc.ServerConfig{ErrorText: func(error) string { return "internal error" }})
		f.serve(consumer.Config{}, h)
		_, err = f.call(time.Minute, "private")
		f.wantRemote(err, "internal error")
	})
}

func TestAResultIsSentThoughItsFunctionHasAcked(t *testing.T) {
	for name, ack := range map[string]envelope.Handler{
		"Ack":    func(_ context.Context, e *envelope.Envelope) error { return e.Ack() },
		"Commit": func(ctx context.Context, e *envelope.Envelope) error { return e.Commit(ctx) },
	} {
		withFixture(t, func(f *fixture) {
			f.serve(consumer.Config{}, rpc.JSON(func(ctx context.Context, e *envelope.Envelope, n int) (int, error) { return 2 * n, ack(ctx, e) }))
			if got, err := rpc.CallJSON[int](f.ctx, f.client, "q", 21); got != 42 || err != nil {
				f.t.Errorf("after %s the call returned %d, %v", name, got, err)
			}
			f.wantEnd(1, 0, rpc.ServerStats{Replied: 1})
		})
	}
}
