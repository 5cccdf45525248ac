package silence_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/ops/silence"
)

func TestWithTimeout(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		lookups  int // one every 4 s
		cancelAt time.Duration
		want     time.Duration
		wantErr  error
	}{
		"heartbeats are no answers":     {want: timeout, wantErr: context.DeadlineExceeded},
		"each answer renews it":         {lookups: 10, want: 40*time.Second + timeout, wantErr: context.DeadlineExceeded},
		"answers do not go on for ever": {lookups: 1000, want: 30 * timeout, wantErr: context.DeadlineExceeded},
		"the parent ends":               {cancelAt: time.Second, want: time.Second, wantErr: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				b := ackqtest.NewInMemoryBroker()
				defer b.Close()
				conn, err := broker.Dialer{NetDial: b.NetDial, Heartbeat: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), b.URL)
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
				parent, cancelParent := context.WithCancel(t.Context())
				defer cancelParent()
				if c.cancelAt > 0 {
					time.AfterFunc(c.cancelAt, cancelParent)
				}

				began := time.Now()
				ctx, cancel := silence.WithTimeout(parent, conn, timeout)
				defer cancel()
				derived, cancelDerived := context.WithCancel(ctx)
				defer cancelDerived()
				for i := 0; i < c.lookups && ctx.Err() == nil; i++ {
					time.Sleep(4 * time.Second)
					_, _ = conn.Inspect(ctx, "missing") // "not found" is an answer too
				}
				<-derived.Done()
				slack := time.Duration(0)
				if c.lookups == 1000 { // it looks at the clock once in a timeout
					slack = timeout
				}
				if took := time.Since(began); took < c.want || took > c.want+slack {
					t.Errorf("it ended after %v, want %v", took, c.want)
				}
				if !errors.Is(ctx.Err(), c.wantErr) || !errors.Is(derived.Err(), c.wantErr) {
					t.Errorf("it ended with %v, and a derived context with %v; want %v", ctx.Err(), derived.Err(), c.wantErr)
				}
			})
		})
	}
}
