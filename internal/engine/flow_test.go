package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/retry"
)

func firstByte(e *envelope.Envelope) string { return string(e.Body[:1]) }

// Handlers take random times and verdicts while epochs end at random, and each
// new one gets what the broker would send again.
func TestKeysKeepOrderAndLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(30) {
		cfg := setup{Key: firstByte, Ordered: true, BatchSize: 1 + int(seed%3), BatchWait: time.Second, Retry: policy.Retry{MaxAttempts: 1000}}
		with(t, cfg, func(f *fixture) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			roll := func(n int) int { mu.Lock(); defer mu.Unlock(); return random.IntN(n) }
			var running [5]bool
			var acked [5]byte // how many of each key
			f.startBatch(4, func(_ context.Context, batch []*envelope.Envelope) error {
				mu.Lock()
				for _, e := range batch {
					if key, n := e.Body[0], e.Body[1]; running[key] || n > acked[key] {
						f.Errorf("seed %d: %d of key %d started after %d, with another running: %v", seed, n, key, acked[key], running[key])
					}
					running[e.Body[0]] = true
				}
				mu.Unlock()
				for _, e := range batch {
					time.Sleep(time.Duration(roll(20)) * time.Millisecond)
					if roll(4) == 0 {
						_ = []func() error{e.Requeue, func() error { return e.RetryAfter(0, errBoom) }}[roll(2)]()
					} else if e.Ack() == nil {
						mu.Lock()
						acked[e.Body[0]] = max(acked[e.Body[0]], e.Body[1]+1)
						mu.Unlock()
					}
				}
				time.Sleep(time.Duration(roll(100)) * time.Millisecond) // it may outlast its own retry's wait
				mu.Lock()
				defer mu.Unlock()
				for _, e := range batch {
					running[e.Body[0]] = false
				}
				return nil
			})
			for epoch := range 6 {
				f.epoch.End()
				f.epoch = f.s.Begin(f.cfg.rules())
				mu.Lock()
				from := acked
				mu.Unlock()
				for i := range byte(100) {
					if key, n := i%5, i/5; n >= from[key] {
						f.push(&message{body: []byte{key, n}})
					}
				}
				time.Sleep(time.Duration(roll(500)+epoch/5*1e6) * time.Millisecond)
			}
			if f.wantLoad(0, 0); acked != [5]byte{20, 20, 20, 20, 20} || len(f.s.keys) > 0 {
				f.Errorf("seed %d: acked %v, with %d keys still held", seed, acked, len(f.s.keys))
			}
		})
	}
}

func TestAPanicInKeyLeavesTheMessageUnordered(t *testing.T) {
	with(t, setup{Key: firstByte, Ordered: true}, func(f *fixture) {
		f.pull(&message{})
		f.pull(&message{})
		f.wantLog("Config.Key panicked")
	})
}

func TestTheBreakerCountsOnlyRetriesAndProbesOneAtATime(t *testing.T) {
	with(t, setup{Breaker: &policy.Breaker{Sample: 4, FailureRatio: 0.75, ProbeInterval: time.Minute, Patience: 2 * time.Hour}}, func(f *fixture) {
		fail := func(cause error) envelope.Outcome {
			_, e := f.pull(&message{})
			f.wantErr(e.Retry(cause), nil)
			return e.Verdict().Outcome
		}
		_, late := f.pull(&message{})
		for _, cause := range []error{errBoom, retry.Permanent(errBoom), retry.Permanent(errBoom), errBoom} {
			if fail(cause) == envelope.Postponed || f.tripped() != nil {
				f.Fatal("it opened too soon")
			}
		}
		began := time.Now()
		if fail(errBoom) != envelope.Postponed || late.Ack() != nil || !errors.Is(f.tripped(), errBoom) {
			f.Fatal("it did not open, or an earlier run closed it")
		}
		if fail(errBoom) != envelope.Postponed || time.Since(began) != time.Minute {
			f.Fatalf("the first probe came after %v", time.Since(began))
		}

		_, probe := f.pull(&message{})
		f.push(&message{})
		second := make(chan *envelope.Envelope, 1)
		go func() { second <- f.next() }()
		if time.Sleep(time.Hour); len(second) > 0 {
			f.Fatal("two probes were out")
		}
		f.wantErr(probe.DeadLetter(errBoom), nil) // which shows nothing
		f.wantErr((<-second).Ack(), nil)
		if synctest.Wait(); f.tripped() != nil || fail(errBoom) != envelope.Retried {
			f.Error("it did not close afresh")
		}
	})
}

func TestABadMessageCannotKeepTheBreakerOpenForGood(t *testing.T) {
	with(t, setup{Key: firstByte, Ordered: true, Breaker: &policy.Breaker{Sample: 1, FailureRatio: 1, ProbeInterval: time.Minute, Patience: time.Hour}}, func(f *fixture) {
		first, bad := new(Task), &message{body: []byte("kb"), source: f.cfg}
		f.epoch.Push(first, bad)
		good := f.push(&message{body: []byte("kg")})
		f.start(1, func(_ context.Context, e *envelope.Envelope) error {
			if e.Body[1] == 'b' {
				return errBoom
			}
			return e.Ack()
		})
		time.Sleep(time.Hour)
		f.wantSettled(bad)
		time.Sleep(10 * time.Minute)
		f.wantSettled(bad, envelope.DeadLettered)
		f.wantSettled(good) // its key is held until the letter is parked
		first.Confirm()
		time.Sleep(2 * time.Minute)
		f.wantSettled(good, envelope.Acked)
		f.wantErr(f.tripped(), nil)
	})
}
