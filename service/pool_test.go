package service_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/service"
)

func TestALongWaitForAWorkerInterruptsNoJob(t *testing.T) {
	const queues, each = 10, 2
	virtually(t, service.Config{Workers: 2}, func(w *world) {
		var done atomic.Int32
		for i := range queues {
			w.Handle(consumer.Config{Queue: fmt.Sprint("q", i), NoCrashProtection: true}, func(ctx context.Context, e *envelope.Envelope) error {
				if time.Sleep(20 * time.Minute); ctx.Err() != nil || e.Attempt != 1 {
					t.Errorf("attempt %d in %s ended with %v", e.Attempt, e.Queue, context.Cause(ctx))
				}
				done.Add(1)
				return e.Ack()
			})
		}
		w.start()
		for i := range queues {
			w.send(fmt.Sprint("q", i), each)
		}
		time.Sleep(queues*each/2*20*time.Minute + time.Minute)
		if _, err := w.drain(); err != nil || done.Load() != queues*each {
			t.Errorf("%d are done, and Run returned %v", done.Load(), err)
		}
	})
}

// A window with no message to spare would make a queue miss its turn after every ack.
func TestSharesHoldThroughTheBroker(t *testing.T) {
	for name, c := range map[string]struct {
		pool        int
		cfg         consumer.Config
		took, other time.Duration
		want        float64
	}{
		"at its own limit":        {16, consumer.Config{Workers: 1, Weight: 100}, time.Second, 30 * time.Second, 1},
		"long jobs on one worker": {1, consumer.Config{Weight: 3}, 2 * time.Minute, 2 * time.Minute, 0.75},
	} {
		virtually(t, service.Config{Workers: c.pool}, func(w *world) {
			const runs = 100
			var done atomic.Int32
			c.cfg.Queue = "measured"
			w.Handle(c.cfg, func(_ context.Context, e *envelope.Envelope) error { time.Sleep(c.took); done.Add(1); return e.Ack() })
			w.Handle(consumer.Config{Queue: "other"}, func(_ context.Context, e *envelope.Envelope) error {
				time.Sleep(c.other - c.other/10 + rand.N(c.other/5))
				return e.Ack()
			})
			w.start()
			w.send("measured", 2*runs)
			w.send("other", 2*runs)
			time.Sleep(runs * c.took)
			if got := float64(done.Load()) / runs; got < c.want*0.9 || got > c.want*1.1 {
				t.Errorf("%s: it used %.2f workers, want %.2f", name, got, c.want)
			}
		})
	}
}
