package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/policy"
)

type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.IntN(n)
}

func (d *dice) upTo(ms int) time.Duration { return time.Duration(d.roll(ms)) * time.Millisecond }

// A randomMessage is a Delivery and a Watcher whose calls take random times.
type randomMessage struct {
	ManualDelivery
	*dice
	task    Task
	key     string
	settled int
	skipped bool
}

func (m *randomMessage) Open(e *envelope.Envelope)    { e.ID, e.Attempt = m.key, 1 }
func (m *randomMessage) Commit(context.Context) error { return nil }
func (m *randomMessage) Share()                       { time.Sleep(m.upTo(1500)) }
func (m *randomMessage) Exit()                        { time.Sleep(m.upTo(20)) }

func (m *randomMessage) Settle(v envelope.Verdict, _ int) bool {
	m.settled++
	time.AfterFunc(m.upTo(300), m.task.Confirm)
	return v.Outcome == envelope.DeadLettered
}

func (m *randomMessage) Enter(bool) bool {
	time.Sleep(m.upTo(20))
	m.skipped = m.roll(8) == 0
	return !m.skipped
}

// randomHandler gives random verdicts, and fails the test if two messages of a key run at once.
func (f *fixture) randomHandler(d *dice, pulled bool) envelope.BatchHandler {
	var busy sync.Map
	return func(_ context.Context, batch []*envelope.Envelope) error {
		for _, e := range batch {
			if _, twice := busy.LoadOrStore(e.ID, true); twice && e.ID != "" {
				f.Errorf("key %q runs twice", e.ID)
			}
		}
		time.Sleep(d.upTo([]int{10, 500, 7000}[d.roll(3)]))
		for _, e := range batch {
			if pulled { // there the verdict frees the key
				busy.Delete(e.ID)
			} else {
				defer busy.Delete(e.ID)
			}
			if give := failures[envelope.Outcome(d.roll(8))]; give != nil {
				_ = give(e)
			} else {
				_ = e.Ack()
			}
		}
		time.Sleep(d.upTo(2000) * time.Duration(d.roll(2)))
		return nil
	}
}

// pullBatches passes batches to h until the drain, and often gives up waiting for one.
func (f *fixture) pullBatches(d *dice, h envelope.BatchHandler) {
	for err := error(nil); !errors.Is(err, errStopped); {
		ctx, cancel := context.WithTimeout(context.Background(), []time.Duration{700 * time.Millisecond, 100 * time.Hour}[d.roll(2)])
		var batch []*envelope.Envelope
		if batch, err = f.s.nextBatch(ctx); err == nil {
			_ = h(ctx, batch)
		}
		cancel()
	}
}

// Two sources do all that a source can, in a random order, with random gates.
func TestEveryTaskEndsDoneAndIsSettledOnce(t *testing.T) {
	for seed := range uint64(300) {
		d := &dice{rand: rand.New(rand.NewPCG(seed, 0))}
		cfg := setup{
			Key: func(e *envelope.Envelope) string { return e.ID }, InPlace: d.roll(2) == 0, Ordered: d.roll(2) == 0,
			BatchSize: 1 + d.roll(2)*d.roll(5), Retry: policy.Retry{MaxAttempts: 3},
		}
		if d.roll(2) == 0 {
			cfg.Limiter = rate.NewLimiter(5, 1+d.roll(4))
		}
		if d.roll(2) == 0 {
			cfg.Breaker = &policy.Breaker{Sample: 2, ProbeInterval: time.Second}
		}
		with(t, cfg, func(f *fixture) {
			pulled, workers := d.roll(3) == 0, 1+d.roll(4)
			if h := f.randomHandler(d, pulled); pulled {
				for range workers {
					go f.pullBatches(d, h)
				}
			} else {
				f.startBatch(workers, h)
			}
			var all []*randomMessage
			create := func() (*Task, Delivery) {
				m := &randomMessage{dice: d, key: []string{"", "a", "b", "c"}[d.roll(4)]}
				if m.task.Unbatched = d.roll(6) == 0; !pulled && d.roll(3) == 0 {
					m.task.Watcher, m.task.Suspicion = m, Suspicion(d.roll(3))
				}
				if d.roll(8) == 0 {
					m.task.Due = f.s.now() + d.upTo(2000)
				}
				all = append(all, m)
				return &m.task, m
			}
			epochs := []*Epoch{f.epoch, f.s.Begin(cfg.rules())}
			for range 50 {
				switch i := d.roll(2); d.roll(14) {
				case 0:
					epochs[i].End()
					epochs[i] = f.s.Begin(cfg.rules())
				case 1:
					ahead := make([]Ahead, 2)
					for n := range ahead {
						ahead[n].Task, ahead[n].From = create()
					}
					epochs[i].PushAhead(ahead)
				case 2:
					task, from := create()
					epochs[i].DeadLetter(task, from, errBoom)
				case 3:
					time.AfterFunc(d.upTo(3000), epochs[i].Hold(Hold{ExceptAhead: d.roll(2) == 0}))
				case 4:
					_, _, _ = epochs[i].Unfinished(), epochs[i].Observe(), f.tripped()
				case 5, 6, 7:
					time.Sleep(d.upTo(3000))
				default:
					epochs[i].Push(create())
				}
			}
			time.Sleep(5 * time.Hour)
			f.wantLoad(0, 0)
			f.wantDrained(true)
			for _, m := range all {
				if m.task.state != Done || m.settled > 1 || m.settled == 0 && !m.skipped && !m.task.epoch.ended {
					f.Errorf("a Task is in state %d, and was settled %d times", m.task.state, m.settled)
				}
			}
			if len(f.s.keys) > 0 || f.s.backlog.delayed != 0 {
				f.Errorf("%d keys are held, and %d Tasks delayed", len(f.s.keys), f.s.backlog.delayed)
			}
		})
		if t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}
