package engine

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/share"
)

var (
	errBoom = errors.New("boom")
	errHalt = errors.New("halted")
)

// A fixture is a Scheduler in a synctest bubble: its clock is fake, and a
// goroutine that is left blocked fails the test.
type fixture struct {
	*testing.T
	cfg   setup
	s     *Scheduler
	epoch *Epoch

	mu   sync.Mutex
	logs strings.Builder
}

// A setup is a Scheduler's options, and what its source is like.
type setup struct {
	Retry              policy.Retry
	Key                func(*envelope.Envelope) string
	BatchSize          int
	BatchWait, Timeout time.Duration
	Limiter            *rate.Limiter
	Breaker            *policy.Breaker

	Auto    bool // its messages are acked when they are handed out
	Stream  bool // and not before
	InPlace bool // it cannot delay a message
	Ordered bool // it keeps a key's order through retries and dead letters
}

func (cfg setup) rules() Rules {
	rules := Rules{OnlyCopy: cfg.Auto && !cfg.Stream}
	if cfg.InPlace {
		rules.InPlace = []envelope.Outcome{envelope.Retried, envelope.Postponed}
	}
	if cfg.Ordered {
		rules.InPlaceWithKey = []envelope.Outcome{envelope.Retried, envelope.Postponed, envelope.Requeued}
	}
	return rules
}

func with(t *testing.T, cfg setup, test func(*fixture)) {
	bubble.Test(t, func(t *testing.T) {
		f := &fixture{T: t, cfg: cfg}
		f.s = newScheduler(Config{
			Options: Options{Retry: cfg.Retry, Key: cfg.Key, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, HandlerTimeout: cfg.Timeout, RateLimit: cfg.Limiter, Breaker: cfg.Breaker},
			Gates:   []Gate{NewIsolation(new(share.Turn))}, Log: quiet.New(slog.New(slog.NewTextHandler(f, nil))),
		})
		f.epoch = f.s.Begin(f.cfg.rules())
		defer f.s.halt(errHalt)
		test(f)
	})
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logs.Write(p)
}

// wantLog checks that the log has text in it, or is empty if text is.
func (f *fixture) wantLog(text string) {
	f.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := f.logs.String(); !strings.Contains(got, text) || text == "" && got != "" {
		f.Errorf("the log is %q, want %q", got, text)
	}
}

// A message is a Delivery that records what it is told.
type message struct {
	ManualDelivery
	source    setup
	body      []byte
	attempt   int
	commitErr error

	mu        sync.Mutex
	verdicts  []envelope.Verdict
	settledAt int // the attempt
}

func (m *message) Open(e *envelope.Envelope) { e.Body, e.Attempt = m.body, max(m.attempt, 1) }

func (m *message) HandOut() bool {
	if m.source.Auto && m.source.Stream {
		m.Settle(envelope.Verdict{Outcome: envelope.Acked}, 0)
	}
	return m.source.Auto
}

func (m *message) Settle(v envelope.Verdict, attempt int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.verdicts, m.settledAt = append(m.verdicts, v), attempt
	return m.source.Ordered && v.Outcome == envelope.DeadLettered
}

func (m *message) Commit(context.Context) error { return m.commitErr }

func (f *fixture) push(m *message) *message {
	m.source = f.cfg
	f.epoch.Push(new(Task), m)
	return m
}

func (f *fixture) next() *envelope.Envelope {
	f.Helper()
	e, err := f.s.next(f.Context())
	if err != nil {
		f.Fatal(err)
	}
	return e
}

// pull delivers m and takes its Envelope.
func (f *fixture) pull(m *message) (*message, *envelope.Envelope) { return f.push(m), f.next() }

// start returns once the workers have done all that they can.
func (f *fixture) start(workers int, h envelope.Handler) {
	f.s.cfg.Workers = workers
	f.s.startWorkers(f.Context(), single(h))
	synctest.Wait()
}

func (f *fixture) startBatch(workers int, h envelope.BatchHandler) {
	f.s.cfg.Workers = workers
	f.s.startWorkers(f.Context(), batched(f.s.cfg.BatchSize, h))
}

// tripped returns why the breaker has paused the Scheduler, or nil.
func (f *fixture) tripped() error { return f.s.status(Report{State: health.Subscribed}, nil).Err }

func (f *fixture) wantSettled(m *message, want ...envelope.Outcome) {
	f.Helper()
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	var got []envelope.Outcome
	for _, v := range m.verdicts {
		got = append(got, v.Outcome)
	}
	if !slices.Equal(got, want) {
		f.Fatalf("it was settled as %v, want %v", got, want)
	}
}

func (f *fixture) wantErr(got, want error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Errorf("the error is %v, want %v", got, want)
	}
}

func (f *fixture) wantLoad(active, waiting int) {
	f.Helper()
	synctest.Wait()
	if a, w := f.s.Load(); a != active || w != waiting {
		f.Errorf("%d are active and %d waiting, want %d and %d", a, w, active, waiting)
	}
}

// wantDrained begins the drain, if it has not begun, and checks whether it is over.
func (f *fixture) wantDrained(want bool) {
	f.Helper()
	idle := f.s.beginDrain()
	synctest.Wait()
	if got := chans.IsClosed(idle); got != want {
		f.Errorf("drained is %v, want %v", got, want)
	}
}

func (s *Scheduler) next(ctx context.Context) (*envelope.Envelope, error) {
	tasks, err := s.pull(ctx, nil, 1)
	if err != nil {
		return nil, err
	}
	return envelopes(tasks)[0], nil
}

func (s *Scheduler) nextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	tasks, err := s.pull(ctx, nil, s.cfg.BatchSize)
	return envelopes(tasks), err
}
