package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

func TestPauseHandsBackAndOutlastsACut(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch = prefetch.Fixed(10)
		var seen rig.Ledger
		seen.Sent(b.fill(20)...)
		release := make(chan struct{})
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			if <-release; ctx.Err() != nil {
				t.Error("the pause cut a handler short")
			}
			return acker(&seen)(ctx, e)
		})
		rig.Eventually(t, "the window is full", func() bool { s := w.Status(); return s.Active == 1 && s.Waiting == 9 })
		w.Pause()
		w.Resume()
		w.Pause()
		b.await(w.Consumer, health.Paused)
		close(release)
		b.holds(b.queue, 19)
		b.proxy.Cut()
		rig.Eventually(t, "it has reconnected", func() bool { return b.conn.Status().Reconnects > 0 })
		if seen.Distinct() != 1 || mq.Consumers(t, b.queue) > 0 || b.logs.Count("not subscribed") > 0 {
			t.Errorf("while paused: %v", &seen)
		}
		w.Resume()
		seen.Wait(t)
		w.Pause()
		if b.must(w.stop(t)); len(seen.Duplicates()) > 0 {
			t.Error(seen.String())
		}
		b.left(0, 0)
	})
}

func TestPauseKeepsWhatCannotGoBack(t *testing.T) {
	t.Parallel()
	for name, adjust := range map[string]func(*consumer.Config){
		"auto mode":   func(cfg *consumer.Config) { cfg.Acking = acking.Auto },
		"auto-delete": func(cfg *consumer.Config) { cfg.QueueOptions.AutoDelete = true },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "classic")
			adjust(&b.cfg)
			var seen rig.Ledger
			w := b.run(acker(&seen))
			b.await(w.Consumer, health.Subscribed)
			w.Pause()
			auto := b.cfg.Acking == acking.Auto
			rig.Eventually(t, "Auto mode has stopped the flow", func() bool { return !auto || mq.Consumers(t, b.queue) == 0 })
			seen.Sent(mq.Fill(t, b.queue, 5)...)
			rig.Eventually(t, "they wait", func() bool { return auto && mq.Ready(t, b.queue) == 5 || w.Status().Waiting == 5 })
			if seen.Distinct() > 0 {
				t.Error("a handler ran while paused")
			}
			w.Resume()
			seen.Wait(t)
		})
	}
}

func TestARateLimitIsSharedAndDoesNotHoldUpTheDrain(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Workers, b.cfg.RateLimit = 4, rate.NewLimiter(50, 1)
		var seen rig.Ledger
		seen.Sent(b.fill(26)...)
		began := time.Now()
		workers := []*worker{b.run(acker(&seen)), b.run(acker(&seen))}
		if seen.Wait(t); time.Since(began) < 500*time.Millisecond {
			t.Errorf("26 at 50 a second took %v", time.Since(began))
		}
		b.cfg.RateLimit.SetLimit(rate.Every(time.Hour))
		b.cfg.RateLimit.Reserve()
		before := b.cfg.RateLimit.Tokens()
		mq.Fill(t, b.queue, 4)
		rig.Eventually(t, "they wait for tokens", func() bool {
			return workers[0].Status().Waiting+workers[1].Status().Waiting == 4 && b.cfg.RateLimit.Tokens() < before
		})
		b.must(errors.Join(workers[0].stop(t), workers[1].stop(t)))
		if after := b.cfg.RateLimit.Tokens(); after < before {
			t.Errorf("they left the limiter with %.2f tokens, and found it with %.2f", after, before)
		}
		b.left(4, 0)
	})
}

func TestTheBreakerOutlastsAnOutageAndACut(t *testing.T) {
	for _, keyed := range []bool{false, true} {
		t.Run(map[bool]string{false: "plain", true: "keyed"}[keyed], func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				b.cfg.Workers, b.cfg.Retry, b.cfg.Breaker = 4, every(time.Second, 2), &retry.Breaker{ProbeInterval: 50 * time.Millisecond}
				if keyed {
					b.cfg.Key = func(e *envelope.Envelope) string { return e.ID }
				}
				var seen rig.Ledger
				seen.Sent(b.fill(100)...)
				var up atomic.Bool
				var failures atomic.Int32
				w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
					if up.Load() {
						return acker(&seen)(ctx, e)
					}
					failures.Add(1)
					return errBoom
				})
				rig.Eventually(t, "it has probed for a while", func() bool { return failures.Load() > 40 })
				if s := w.Status(); s.State != health.Paused || !errors.Is(s.Err, retry.ErrBreakerOpen) || !errors.Is(s.Err, errBoom) {
					t.Errorf("during the outage it is %+v", s)
				}
				b.proxy.Cut()
				b.logged("subscribed again")
				up.Store(true)
				seen.Wait(t)
				b.await(w.Consumer, health.Subscribed)
				b.holds(b.dlq, 0)
			})
		})
	}
}
