package engine

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

func TestHowAHandlerEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		handle     func(*envelope.Envelope) error
		want       envelope.Outcome
		cause, log string
	}{
		"ack":             {(*envelope.Envelope).Ack, envelope.Acked, "", ""},
		"error":           {func(*envelope.Envelope) error { return errBoom }, envelope.Retried, "boom", ""},
		"permanent error": {func(*envelope.Envelope) error { return retry.Permanent(errBoom) }, envelope.DeadLettered, "boom", ""},
		"nil":             {func(*envelope.Envelope) error { return nil }, envelope.Retried, "without a verdict", "gave no verdict"},
		"panic":           {func(*envelope.Envelope) error { panic("ouch") }, envelope.Retried, "panic: ouch", "worker_test.go"},
		"Goexit":          {func(*envelope.Envelope) error { runtime.Goexit(); return nil }, envelope.Retried, "ended its goroutine", ""},
		"ack, then error": {func(e *envelope.Envelope) error { _ = e.Ack(); return errBoom }, envelope.Acked, "", "after its verdict"},
		"ack, then panic": {func(e *envelope.Envelope) error { _ = e.Ack(); panic("ouch") }, envelope.Acked, "", "panicked"},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, setup{}, func(f *fixture) {
				messages := []*message{f.push(new(message)), f.push(new(message))} // the worker must survive the first
				f.start(1, func(_ context.Context, e *envelope.Envelope) error { return tc.handle(e) })
				for _, m := range messages {
					f.wantSettled(m, tc.want)
					if cause := m.verdicts[0].Cause; tc.cause != "" && (cause == nil || !strings.Contains(cause.Error(), tc.cause)) {
						f.Errorf("the cause is %v, want %q", cause, tc.cause)
					}
				}
				f.wantLog(tc.log)
				f.wantDrained(true)
			})
		})
	}
}

func TestAHandlerInAutoMode(t *testing.T) {
	for log, err := range map[string]error{"": nil, "its message is lost": errBoom} {
		with(t, setup{Auto: true}, func(f *fixture) {
			m := f.push(new(message))
			f.start(1, func(context.Context, *envelope.Envelope) error { return err })
			f.wantLoad(0, 0)
			f.wantSettled(m)
			f.wantLog(log)
		})
	}
}

func TestWorkersBoundTheHandlers(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		proceed := make(chan struct{})
		f.start(3, func(_ context.Context, e *envelope.Envelope) error {
			err := e.Ack() // which does not free the worker
			<-proceed
			return err
		})
		for range 5 {
			f.push(new(message))
		}
		f.wantLoad(3, 2)
		proceed <- struct{}{}
		f.wantLoad(3, 1)
		close(proceed)
		f.wantLoad(0, 0)
	})
}

func TestTimeout(t *testing.T) {
	with(t, setup{Timeout: time.Minute}, func(f *fixture) {
		quick, slow := f.push(new(message)), f.push(&message{body: []byte("slow")})
		f.start(1, func(ctx context.Context, e *envelope.Envelope) error {
			if e.Body == nil {
				time.Sleep(time.Minute - 1)
				return e.Ack()
			}
			<-ctx.Done()
			time.Sleep(time.Hour)
			return ctx.Err()
		})
		time.Sleep(2*time.Minute - 2) // each run has its own minute
		f.wantSettled(quick, envelope.Acked)
		f.wantLog("")

		time.Sleep(time.Nanosecond)
		f.wantLog("run out of time") // though the handler has not returned
		f.wantSettled(slow)

		time.Sleep(time.Hour)
		f.wantSettled(slow, envelope.Retried)
		f.wantErr(slow.verdicts[0].Cause, context.DeadlineExceeded)
	})
}

func TestAHandlersContext(t *testing.T) {
	type key struct{}
	for cause, end := range map[error]func(*fixture){
		envelope.ErrStale: func(f *fixture) { f.epoch.End() },
		errHalt:           func(f *fixture) { f.s.halt(errHalt) },
	} {
		for _, timeout := range []time.Duration{0, time.Hour} {
			with(t, setup{Timeout: timeout}, func(f *fixture) {
				run, cancel := context.WithCancel(context.WithValue(f.Context(), key{}, "value"))
				defer cancel()
				contexts := make(chan context.Context)
				f.s.startWorkers(run, single(func(ctx context.Context, _ *envelope.Envelope) error {
					contexts <- ctx
					<-ctx.Done()
					return ctx.Err()
				}))
				m := f.push(new(message))
				ctx := <-contexts
				cancel()
				f.wantDrained(false)
				if ctx.Err() != nil || ctx.Value(key{}) != "value" {
					f.Errorf("during the drain its error is %v and its value %v", ctx.Err(), ctx.Value(key{}))
				}

				end(f)
				f.wantDrained(true)
				f.wantErr(context.Cause(ctx), cause)
				f.wantSettled(m) // no attempt is spent
			})
		}
	}
}

func TestAWorkerMovesOnToTheNextEpoch(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		f.start(1, func(ctx context.Context, e *envelope.Envelope) error {
			f.wantErr(ctx.Err(), nil)
			return e.Ack()
		})
		for range 2 {
			f.wantSettled(f.push(new(message)), envelope.Acked)
			f.epoch.End()
			f.epoch = f.s.Begin(f.cfg.rules())
		}
	})
}
