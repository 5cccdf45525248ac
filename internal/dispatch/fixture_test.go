package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/quiet"
)

var (
	errBoom = errors.New("boom")
	errHalt = errors.New("halted")
)

// A fixture is a Dispatcher in a synctest bubble: its clock is fake, and a
// goroutine that is left blocked fails the test.
type fixture struct {
	*testing.T
	d     *Dispatcher
	epoch *Epoch

	mu   sync.Mutex
	logs strings.Builder
}

func with(t *testing.T, cfg Config, test func(*fixture)) {
	bubble.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		cfg.Log = quiet.New(slog.New(slog.NewTextHandler(f, nil)))
		f.d = New(cfg)
		f.epoch = f.d.Begin()
		defer f.d.Halt(errHalt)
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
	body      []byte
	attempt   int
	commitErr error

	mu        sync.Mutex
	verdicts  []envelope.Verdict
	settledAt int // the attempt
}

func (m *message) Open(e *envelope.Envelope) { e.Body, e.Attempt = m.body, max(m.attempt, 1) }

func (m *message) Settle(v envelope.Verdict, attempt int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.verdicts, m.settledAt = append(m.verdicts, v), attempt
}

func (m *message) Commit(context.Context) error { return m.commitErr }

func (f *fixture) push(m *message) *message {
	f.d.Push(new(Task), f.epoch, m)
	return m
}

func (f *fixture) next() *envelope.Envelope {
	f.Helper()
	e, err := f.d.Next(f.Context())
	if err != nil {
		f.Fatal(err)
	}
	return e
}

// pull delivers m and takes its Envelope.
func (f *fixture) pull(m *message) (*message, *envelope.Envelope) { return f.push(m), f.next() }

// start returns once the workers have done all that they can.
func (f *fixture) start(workers int, h envelope.Handler) {
	f.d.Start(f.Context(), workers, h)
	synctest.Wait()
}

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
	if a, w := f.d.Load(); a != active || w != waiting {
		f.Errorf("%d are active and %d waiting, want %d and %d", a, w, active, waiting)
	}
}

// wantDrained begins the drain, if it has not begun, and checks whether it is over.
func (f *fixture) wantDrained(want bool) {
	f.Helper()
	idle := f.d.Drain()
	synctest.Wait()
	if got := ready(idle); got != want {
		f.Errorf("drained is %v, want %v", got, want)
	}
}

func ready(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
