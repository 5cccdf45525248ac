package engine

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/ratelimit"
	"github.com/ackq/ackq/internal/share"
)

// A team is Schedulers that share a pool, a line at each rate limit, and a turn for suspects.
type team struct {
	*fixture
	size  int
	pool  *share.Pool
	lines *ratelimit.Lines
	turn  share.Turn
	all   []*fixture

	counts        sync.Mutex
	running, peak int
	busy          map[*fixture]time.Duration
}

func withTeam(t *testing.T, size int, test func(*team)) {
	with(t, setup{}, func(f *fixture) {
		tm := &team{fixture: f, size: size, pool: share.New(size), lines: new(ratelimit.Lines), busy: map[*fixture]time.Duration{}}
		test(tm)
		for _, m := range tm.all {
			m.s.halt(errHalt)
		}
		time.Sleep(100 * time.Hour)
		if tm.mostAtOnce() > size {
			t.Errorf("%d ran at once in a pool of %d", tm.peak, size)
		}
		if free := tm.pool.Join(1, size, func() {}).Ask(size); free != size {
			t.Errorf("only %d of %d workers are left in the pool", free, size)
		}
	})
}

func (tm *team) join(o Options) *fixture {
	o.Pool = tm.pool
	m := &fixture{T: tm.T, s: newScheduler(Config{Options: o, Gates: []Gate{NewIsolation(&tm.turn)}, RateLines: tm.lines, Log: tm.s.cfg.Log})}
	m.epoch = m.s.Begin(Rules{})
	tm.all = append(tm.all, m)
	return m
}

func (tm *team) mostAtOnce() int {
	tm.counts.Lock()
	defer tm.counts.Unlock()
	return tm.peak
}

// use counts a handler of m in, and returns what counts it out.
func (tm *team) use(m *fixture) (done func()) {
	tm.counts.Lock()
	defer tm.counts.Unlock()
	began := time.Now()
	tm.running++
	tm.peak = max(tm.peak, tm.running)
	return func() {
		tm.counts.Lock()
		defer tm.counts.Unlock()
		tm.running--
		tm.busy[m] += time.Since(began)
	}
}

// backlogged joins a Scheduler that never runs out of messages.
func (tm *team) backlogged(o Options, took func() time.Duration) *fixture {
	m := tm.join(o)
	for range 2 * tm.size {
		m.push(new(message))
	}
	m.s.startWorkers(tm.Context(), single(func(_ context.Context, e *envelope.Envelope) error {
		defer tm.use(m)()
		time.Sleep(took())
		m.push(new(message))
		return e.Ack()
	}))
	return m
}

// workersOver returns how many workers each Scheduler uses, on average, over the next span.
func (tm *team) workersOver(span time.Duration) (workers []float64) {
	tm.counts.Lock()
	clear(tm.busy)
	tm.counts.Unlock()
	time.Sleep(span)
	tm.counts.Lock()
	defer tm.counts.Unlock()
	for _, m := range tm.all {
		workers = append(workers, tm.busy[m].Seconds()/span.Seconds())
	}
	return workers
}

func (tm *team) wantWorkers(span time.Duration, want ...float64) {
	tm.Helper()
	for i, got := range tm.workersOver(span) {
		if math.Abs(got-want[i]) > want[i]*0.05 {
			tm.Errorf("member %d used %.2f workers, want %.2f", i, got, want[i])
		}
	}
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestThePoolIsSharedByWeight(t *testing.T) {
	const ms = time.Millisecond
	d := &dice{rand: rand.New(rand.NewPCG(1, 0))}
	uneven := func() time.Duration { return []time.Duration{ms, ms, ms, 100 * ms}[d.roll(4)] }
	type load struct {
		Options
		took func() time.Duration
		want float64
	}
	for name, c := range map[string]struct {
		size  int
		span  time.Duration
		loads []load
	}{
		"three to one":        {16, time.Second, []load{{Options{Weight: 3}, always(10 * ms), 12}, {Options{}, always(10 * ms), 4}}},
		"one worker":          {1, 10 * time.Second, []load{{Options{Weight: 3}, always(10 * ms), 0.75}, {Options{}, always(10 * ms), 0.25}}},
		"time, not messages":  {8, 100 * time.Minute, []load{{Options{}, always(time.Minute), 4}, {Options{}, always(5 * time.Second), 4}}},
		"uneven times":        {4, time.Minute, []load{{Options{}, uneven, 2}, {Options{}, always(30 * ms), 2}}},
		"a limit of its own":  {16, time.Second, []load{{Options{Weight: 100, Workers: 4}, always(10 * ms), 4}, {Options{}, always(10 * ms), 12}}},
		"a very small weight": {4, 100 * time.Second, []load{{Options{Weight: 999}, always(50 * ms), 3.996}, {Options{}, always(10 * ms), 0.004}}},
		"a rate limit":        {4, 20 * time.Second, []load{{Options{RateLimit: rate.NewLimiter(10, 2)}, always(50 * ms), 0.5}, {Options{}, always(10 * ms), 3.5}}},
	} {
		t.Run(name, func(t *testing.T) {
			withTeam(t, c.size, func(tm *team) {
				var want []float64
				for _, l := range c.loads {
					tm.backlogged(l.Options, l.took)
					want = append(want, l.want)
				}
				time.Sleep(c.span / 10)
				tm.wantWorkers(c.span, want...)
			})
		})
	}
}

func TestJobsWhoseTimeIsNotKnownYetLeaveWorkersForOthers(t *testing.T) {
	withTeam(t, 16, func(tm *team) {
		d := &dice{rand: rand.New(rand.NewPCG(1, 0))}
		tm.backlogged(Options{}, func() time.Duration { return 50*time.Millisecond + d.upTo(100) })
		time.Sleep(time.Second)
		tm.backlogged(Options{}, always(time.Hour))
		time.Sleep(time.Second)
		if quick := tm.workersOver(time.Minute)[0]; quick < 5 {
			t.Errorf("the quick jobs have %.1f workers", quick)
		}
	})
}

func TestLongJobsThatNobodyWaitedForAreNotHeldAgainstTheirQueue(t *testing.T) {
	withTeam(t, 8, func(tm *team) {
		first := tm.backlogged(Options{}, always(time.Hour))
		time.Sleep(59 * time.Minute)
		tm.backlogged(Options{}, always(time.Minute))
		time.Sleep(20 * time.Minute)
		if active, _ := first.s.Load(); active < 2 {
			t.Errorf("it runs %d jobs", active)
		}
	})
}

func TestSharesHoldAsCostsGrow(t *testing.T) {
	withTeam(t, 4, func(tm *team) {
		tm.backlogged(Options{Weight: 3}, always(time.Hour))
		tm.backlogged(Options{}, always(time.Hour))
		tm.wantWorkers(2000*time.Hour, 3, 1)
	})
}

func TestMoreQueuesThanWorkers(t *testing.T) {
	withTeam(t, 4, func(tm *team) {
		want := []float64{2}
		tm.backlogged(Options{Weight: 20}, always(10*time.Millisecond))
		for range 20 {
			tm.backlogged(Options{}, always(10*time.Millisecond))
			want = append(want, 0.1)
		}
		time.Sleep(time.Second)
		tm.wantWorkers(5*time.Second, want...)
	})
}

func TestIdleTimeEarnsNothingAndUseWhileOthersAreIdleCostsNothing(t *testing.T) {
	for _, busy := range []int{1, 2} {
		withTeam(t, 6, func(tm *team) {
			want := []float64{6 / float64(busy+1)}
			for range busy {
				tm.backlogged(Options{}, always(100*time.Millisecond))
				want = append(want, want[0])
			}
			time.Sleep(time.Minute + time.Millisecond)
			tm.backlogged(Options{}, always(100*time.Millisecond))
			time.Sleep(time.Second)
			tm.wantWorkers(5*time.Second, want...)
		})
	}
}

func TestAQuietQueueGetsTheNextWorkerAndItsWaitCostsNoTimeout(t *testing.T) {
	withTeam(t, 2, func(tm *team) {
		tm.backlogged(Options{Weight: 1000}, always(time.Minute))
		time.Sleep(10*time.Minute + time.Second)
		quiet, began := tm.join(Options{HandlerTimeout: time.Second}), time.Now()
		m := quiet.push(new(message))
		quiet.s.startWorkers(t.Context(), single(func(ctx context.Context, e *envelope.Envelope) error {
			if deadline, _ := ctx.Deadline(); time.Since(began) != 59*time.Second || time.Until(deadline) != time.Second || e.Attempt != 1 {
				t.Errorf("attempt %d started after %v, with %v left", e.Attempt, time.Since(began), time.Until(deadline))
			}
			return e.Ack()
		}))
		time.Sleep(30 * time.Second)
		if s := quiet.s.status(Report{State: health.Subscribed}, nil); s.WaitingFor != "pool" || !s.Ready() {
			t.Errorf("the status is %+v", s)
		}
		time.Sleep(time.Minute)
		quiet.wantSettled(m, envelope.Acked)
	})
}

func TestAWaitForThePoolKeepsThePlaceAtASharedRateLimit(t *testing.T) {
	for _, busyFor := range []time.Duration{30 * time.Millisecond, 3 * time.Second} {
		withTeam(t, 1, func(tm *team) {
			limiter := rate.NewLimiter(2, 1)
			tm.backlogged(Options{}, always(busyFor))
			tm.backlogged(Options{RateLimit: limiter}, always(time.Millisecond))
			outside := &team{fixture: tm.fixture, size: 1, pool: share.New(1), lines: tm.lines, busy: map[*fixture]time.Duration{}}
			defer outside.backlogged(Options{RateLimit: limiter}, always(time.Millisecond)).s.halt(errHalt)
			if started := tm.workersOver(time.Minute)[1] * 60_000; started < 9 {
				t.Errorf("beside jobs of %v it started %.0f messages in a minute", busyFor, started)
			}
		})
	}
}

func TestPrefetchFollowsTheShare(t *testing.T) {
	withTeam(t, 16, func(tm *team) {
		want := func(m *fixture, workers int) {
			t.Helper()
			if time.Sleep(time.Hour); m.epoch.Observe().Workers != workers {
				t.Errorf("it prefetches for %d workers, want %d", m.epoch.Observe().Workers, workers)
			}
		}
		heavy, idle := tm.backlogged(Options{Weight: 3}, always(2*time.Minute)), tm.join(Options{Weight: 4, BatchSize: 10})
		want(heavy, 16)
		light := tm.backlogged(Options{}, always(30*time.Second))
		want(heavy, 12+1) // so that one is ready when a handler ends
		want(light, 4+1)
		if n := idle.s.FirstSlots(); n != 8*10 {
			t.Errorf("a new channel prefetches for %d", n)
		}
		heavy.s.beginDrain()
		want(light, 16)
	})
}

func TestGoroutinesFollowTheLoad(t *testing.T) {
	withTeam(t, 1000, func(tm *team) {
		m := tm.join(Options{})
		for range 500 {
			m.push(new(message))
		}
		m.s.startWorkers(t.Context(), single(func(_ context.Context, e *envelope.Envelope) error { time.Sleep(time.Second); return e.Ack() }))
		m.wantLoad(500, 0)
		time.Sleep(time.Minute)
		if m.wantLoad(0, 0); len(m.s.runs) > maxIdleWorkers {
			t.Errorf("%d goroutines are left", len(m.s.runs))
		}
	})
}

func TestSuspectsOfDifferentQueuesNeverMeet(t *testing.T) {
	withTeam(t, 4, func(tm *team) {
		for range 3 {
			m, w := tm.join(Options{}), &watcher{line: new(timeline)}
			m.epoch.PushAhead([]Ahead{{&Task{Watcher: w, Suspicion: RepeatSuspect}, w}})
			m.s.startWorkers(t.Context(), single(func(_ context.Context, e *envelope.Envelope) error {
				defer tm.use(m)()
				time.Sleep(time.Minute)
				return e.Ack()
			}))
			synctest.Wait()
		}
		time.Sleep(30 * time.Second)
		if s := tm.all[2].s.status(Report{State: health.Subscribed}, nil); s.WaitingFor != "suspect" {
			t.Errorf("the status is %+v", s)
		}
		if tm.workersOver(time.Hour); tm.mostAtOnce() != 1 || len(tm.busy) != 3 {
			t.Errorf("%d ran, %d of them at once", len(tm.busy), tm.peak)
		}
	})
}

// Whatever the other gates and the handlers do, all messages run, and withTeam finds no worker lost.
func TestRandomMembersOfAPool(t *testing.T) {
	for seed := range uint64(100) {
		d := &dice{rand: rand.New(rand.NewPCG(seed, 1))}
		withTeam(t, 1+d.roll(6), func(tm *team) {
			limiter := rate.NewLimiter(5, 1+d.roll(3))
			for range 1 + d.roll(4) {
				o := Options{Workers: d.roll(8), Weight: d.roll(5), BatchSize: 1 + d.roll(2)*d.roll(4), Key: func(e *envelope.Envelope) string { return e.ID }}
				if d.roll(3) == 0 {
					o.RateLimit = limiter
				}
				if d.roll(3) == 0 {
					o.Breaker = &policy.Breaker{Sample: 2, ProbeInterval: time.Second}
				}
				m := tm.join(o)
				h := m.randomHandler(d, false)
				m.s.startWorkers(t.Context(), batched(o.BatchSize, func(ctx context.Context, batch []*envelope.Envelope) error {
					defer tm.use(m)()
					if d.roll(20) == 0 {
						runtime.Goexit()
					}
					return h(ctx, batch)
				}))
			}
			for range 80 {
				switch m := tm.all[d.roll(len(tm.all))]; d.roll(12) {
				case 0:
					m.epoch.End()
					m.epoch = m.s.Begin(Rules{})
				case 1:
					time.AfterFunc(d.upTo(3000), m.epoch.Hold(Hold{}))
				case 2, 3:
					time.Sleep(d.upTo(3000))
				default:
					r := &randomMessage{dice: d, key: []string{"", "", "a", "b"}[d.roll(4)]}
					if d.roll(5) == 0 {
						r.task.Watcher, r.task.Suspicion = r, Suspicion(d.roll(3))
					}
					m.epoch.Push(&r.task, r)
				}
			}
			time.Sleep(5 * time.Hour)
			for _, m := range tm.all {
				m.wantLoad(0, 0)
			}
			if probe := tm.pool.Join(1, tm.size, func() {}); probe.Ask(tm.size) != tm.size {
				t.Error("an idle member keeps a worker")
			} else {
				probe.Leave()
			}
		})
		if t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}
