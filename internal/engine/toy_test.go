package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/quiet"
)

// This file is outside package engine, so it shows that a source and a gate need no change there.

// A wordSource delivers words. It cannot take one back, so retries wait in place.
type wordSource struct {
	scheduler *engine.Scheduler
	words     []string
	epoch     *engine.Epoch
	stopErr   error

	mu     sync.Mutex
	events []string
}

func (s *wordSource) note(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
}

func (s *wordSource) history() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.events, ", ")
}

func (s *wordSource) Start() {
	s.epoch = s.scheduler.Begin(engine.Rules{InPlace: []envelope.Outcome{envelope.Retried}})
	go func() {
		for _, text := range s.words {
			w := &word{source: s, text: text}
			s.epoch.Push(&w.task, w)
		}
	}()
}

func (s *wordSource) Stop(context.Context) error {
	if s.epoch != nil {
		s.epoch.End()
	}
	s.note("stopped")
	return s.stopErr
}

func (s *wordSource) Report() engine.Report {
	return engine.Report{State: health.Subscribed, Window: len(s.words)}
}

type word struct {
	engine.ManualDelivery
	task   engine.Task
	source *wordSource
	text   string
}

func (w *word) Open(e *envelope.Envelope)    { e.Body, e.Attempt = []byte(w.text), 1 }
func (w *word) Commit(context.Context) error { return nil }

func (w *word) Settle(v envelope.Verdict, _ int) bool {
	w.source.note(w.text + " " + v.Outcome.String())
	return false
}

// A ticketGate lets one message start for each ticket, and none before opening time.
type ticketGate struct {
	opens   time.Duration
	tickets atomic.Int32
}

func (g *ticketGate) Admit(r *engine.Request) {
	r.Limit(int(g.tickets.Load()))
	r.CloseUntil(g.opens)
}

func (g *ticketGate) Moved(_ *engine.Task, _, to engine.State) {
	if to == engine.Running {
		g.tickets.Add(-1)
	}
}

func (g *ticketGate) Reason(r *engine.Request) engine.Reason {
	if r.WorkerWaits() && (g.tickets.Load() == 0 || r.Now() < g.opens) {
		return engine.Reasonf("ticket", "%d tickets are left", g.tickets.Load())
	}
	return engine.Reason{}
}

type toyConn struct{ ctx context.Context }

func (c toyConn) Context() context.Context { return c.ctx }
func (toyConn) SilenceErr() error          { return nil }
func (toyConn) RenewalErr() error          { return nil }
func (toyConn) PublishErr() error          { return nil }

var errToyClosed = errors.New("toy: closed")

func newToyRunner(conn context.Context, gates ...engine.Gate) *engine.Runner {
	return engine.New(toyConn{conn}, engine.Config{
		Owner: engine.Owner{Package: "toy", ErrClosed: errToyClosed}, Gates: gates, Log: quiet.New(slog.New(slog.DiscardHandler)),
	})
}

func TestAToySourceAndAToyGate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		gate := &ticketGate{opens: time.Minute}
		gate.tickets.Store(2)
		r := newToyRunner(t.Context(), gate)
		first := &wordSource{scheduler: r.Scheduler, words: []string{"flaky", "good"}}
		second := &wordSource{scheduler: r.Scheduler, words: []string{"bad"}}
		want := func(word string, handedOut int64, history ...string) {
			t.Helper()
			synctest.Wait()
			if s, got := r.Status(), []string{first.history(), second.history()}; s.WaitingFor != word || s.HandedOut != handedOut || !slices.Equal(got, history) {
				t.Fatalf("the status is %+v, and the sources saw %q", s, got)
			}
		}
		if err := r.Add(first); err != nil {
			t.Fatal(err)
		}
		result := make(chan error, 1)
		go func() {
			result <- r.Run(t.Context(), func(_ context.Context, e *envelope.Envelope) error {
				switch text := string(e.Body); {
				case text == "bad":
					return e.DeadLetter(errors.New("no good"))
				case text == "flaky" && e.Attempt == 1:
					return errors.New("not yet")
				}
				return e.Ack()
			})
		}()
		want("ticket", 0, "", "")

		time.Sleep(time.Minute)
		want("retry", 2, "good acked", "")

		if err := r.Add(second); err != nil { // while it runs
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		want("ticket", 2, "good acked", "")
		if s := r.Status(); s.Reason != "0 tickets are left" || s.Window != 3 || s.Waiting != 2 {
			t.Errorf("the status is %+v", s)
		}

		r.SetPaused(true)
		gate.tickets.Store(2)
		r.Scheduler.Wake()
		want("pause", 2, "good acked", "")
		r.SetPaused(false)
		want("", 4, "good acked, flaky acked", "bad dead-lettered")

		if err := errors.Join(r.Close(t.Context()), <-result); err != nil {
			t.Error(err)
		}
		want("", 4, "good acked, flaky acked, stopped", "bad dead-lettered, stopped")
		if err := r.Add(new(wordSource)); !errors.Is(err, errToyClosed) {
			t.Errorf("adding a source after Close gave %v", err)
		}
	})
}

func TestAClosedConnStopsEverySourceThatWasNotRemoved(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		errConn, errStop := errors.New("connection closed"), errors.New("no answer")
		conn, closeConn := context.WithCancelCause(t.Context())
		r := newToyRunner(conn)
		good, bad, removed := &wordSource{scheduler: r.Scheduler}, &wordSource{scheduler: r.Scheduler, stopErr: errStop}, &wordSource{scheduler: r.Scheduler}
		if err := r.Add(good, bad, removed); err != nil {
			t.Fatal(err)
		}
		r.Remove(removed)
		time.AfterFunc(time.Second, func() { closeConn(errConn) })
		err := r.Run(t.Context(), func(context.Context, *envelope.Envelope) error { return nil })
		if !errors.Is(err, errToyClosed) || !errors.Is(err, errConn) || !errors.Is(err, errStop) {
			t.Errorf("Run returned %v", err)
		}
		if got := []string{good.history(), bad.history(), removed.history()}; !slices.Equal(got, []string{"stopped", "stopped", ""}) {
			t.Errorf("the sources saw %q", got)
		}
	})
}
