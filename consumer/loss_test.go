package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/retry"
)

func TestAPurgeExcusesOnlyItsOwnLetters(t *testing.T) {
	for name, looks := range map[string]bool{"looks follow it": true, "nothing follows it": false} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, server.V42, func(t *testing.T, f *fleet) {
				c := f.start(func(context.Context, string, int) error { return retry.Permanent(errors.New("failed")) })
				f.publish(0, 9)
				f.finish(time.Minute)
				dead, err := dlx.New(t.Context(), f.dial(), dlx.Config{Queue: "q"})
				f.must(err)
				for range 2 {
					_, err = dead.Purge(t.Context(), dlx.Filter{Limit: 1})
					f.must(err)
					for range 10 {
						if time.Sleep(35 * time.Second); looks { // which keep the record of the purge from expiring
							_, err = dead.Count(t.Context(), dlx.Filter{})
							f.must(err)
						}
					}
				}
				if s := c.Status(); s.Losses != 0 {
					t.Fatalf("a purge was reported: %v", s.LastLoss)
				}
				_, _, err = f.plain().Get("q.dlq", true)
				f.must(err)
				time.Sleep(time.Minute)
				if n := c.Status().Losses; n != 1 {
					t.Errorf("%d losses were reported, want 1", n)
				}
			})
		})
	}
}

func TestADeadLetterQueueDeletedBeforeRunIsReported(t *testing.T) {
	onFleet(t, server.V42, func(t *testing.T, f *fleet) {
		var started, lossAfterStart atomic.Bool
		conn, err := broker.Dialer{
			NetDial: func(context.Context, string, string) (net.Conn, error) { return f.Connect() },
			Logger:  slog.New(slog.DiscardHandler),
			Hooks: observe.Hooks{
				Start: func(observe.Source, func() health.Status) func() {
					time.Sleep(time.Second)
					started.Store(true)
					return nil
				},
				Loss: func(observe.Source, error) { lossAfterStart.Store(started.Load()) },
			},
		}.Dial(t.Context(), fleetURL)
		f.must(err)
		defer conn.Close()
		c, err := consumer.New(t.Context(), conn, consumer.Config{Queue: "q"})
		f.must(err)
		_, err = f.plain().QueueDelete("q.dlq", false, false, false)
		f.must(err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		f.must(c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() }))
		if n := c.Status().Losses; n != 1 || !lossAfterStart.Load() {
			t.Errorf("%d losses were reported, want 1, after the Start hook", n)
		}
	})
}
