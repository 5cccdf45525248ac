package envelope_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

var errCause = errors.New("the cause")

var verdicts = map[string]struct {
	give func(*envelope.Envelope) error
	want envelope.Verdict
}{
	"Ack":     {(*envelope.Envelope).Ack, envelope.Verdict{Outcome: envelope.Acked}},
	"Requeue": {(*envelope.Envelope).Requeue, envelope.Verdict{Outcome: envelope.Requeued}},
	"Retry": {
		func(e *envelope.Envelope) error { return e.Retry(errCause) },
		envelope.Verdict{Outcome: envelope.Retried, Cause: errCause},
	},
	"RetryAfter": {
		func(e *envelope.Envelope) error { return e.RetryAfter(time.Hour, errCause) },
		envelope.Verdict{Outcome: envelope.Retried, Cause: errCause, Delay: time.Hour},
	},
	"Postpone": {
		func(e *envelope.Envelope) error { return e.Postpone(time.Hour) },
		envelope.Verdict{Outcome: envelope.Postponed, Delay: time.Hour},
	},
	"DeadLetter": {
		func(e *envelope.Envelope) error { return e.DeadLetter(errCause) },
		envelope.Verdict{Outcome: envelope.DeadLettered, Cause: errCause},
	},
}

func TestAnEnvelopeBuiltByHandKeepsItsFirstVerdict(t *testing.T) {
	for name, first := range verdicts {
		t.Run(name, func(t *testing.T) {
			e := new(envelope.Envelope)
			if got := e.Verdict(); got != (envelope.Verdict{}) {
				t.Fatalf("it starts with %+v", got)
			}
			if err := first.give(e); err != nil {
				t.Fatal(err)
			}
			for name, second := range verdicts {
				if err := second.give(e); !errors.Is(err, envelope.ErrFinalized) {
					t.Errorf("a later %s returned %v", name, err)
				}
			}
			if err := e.Commit(context.Background()); err != nil || e.Verdict() != first.want {
				t.Errorf("after Commit: %+v, %v; want %+v", e.Verdict(), err, first.want)
			}
		})
	}
}

func TestCommitAcksWhenUndecided(t *testing.T) {
	e := new(envelope.Envelope)
	if err := e.Commit(context.Background()); err != nil || e.Verdict().Outcome != envelope.Acked {
		t.Errorf("got %v, %v", e.Verdict().Outcome, err)
	}
}

func TestOneOfManyRacingVerdictsWins(t *testing.T) {
	for range 200 {
		e := new(envelope.Envelope)
		var wins atomic.Int32
		var wg sync.WaitGroup
		for _, v := range verdicts {
			wg.Add(1)
			go func() {
				defer wg.Done()
				if v.give(e) == nil && e.Verdict() == v.want {
					wins.Add(1)
				}
			}()
		}
		if wg.Wait(); wins.Load() != 1 {
			t.Fatalf("%d verdicts won", wins.Load())
		}
	}
}

// A spy stands in for a consumer.
type spy struct {
	hook.Target[envelope.Verdict]
	delays []time.Duration
}

func (s *spy) Decide(v envelope.Verdict) error {
	s.delays = append(s.delays, v.Delay)
	return nil
}

func TestOnlyRetryLeavesTheDelayToThePolicy(t *testing.T) {
	e, s := new(envelope.Envelope), new(spy)
	hook.Attach[envelope.Verdict](e, s)
	if err := errors.Join(e.Retry(nil), e.RetryAfter(hook.ByPolicy, nil), e.Postpone(hook.ByPolicy)); err != nil {
		t.Fatal(err)
	}
	if want := []time.Duration{hook.ByPolicy, 0, 0}; !slices.Equal(s.delays, want) {
		t.Errorf("the delays are %v, want %v", s.delays, want)
	}
}

func TestACopyReachesTheSameConsumer(t *testing.T) {
	e, s := new(envelope.Envelope), new(spy)
	hook.Attach[envelope.Verdict](e, s)
	copied := *e
	if err := copied.Ack(); err != nil || len(s.delays) != 1 {
		t.Errorf("Ack returned %v, and the consumer got %d verdicts", err, len(s.delays))
	}
}

func TestOutcomeString(t *testing.T) {
	for o, want := range map[envelope.Outcome]string{
		envelope.Undecided: "undecided", envelope.Acked: "acked", envelope.Retried: "retried",
		envelope.Postponed: "postponed", envelope.Requeued: "requeued", envelope.DeadLettered: "dead-lettered",
		-1: "Outcome(-1)", 6: "Outcome(6)",
	} {
		if got := o.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
