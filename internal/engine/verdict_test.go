package engine

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/retry"
)

// failures are the verdicts other than Ack.
var failures = map[envelope.Outcome]func(*envelope.Envelope) error{
	envelope.Retried:      func(e *envelope.Envelope) error { return e.Retry(errBoom) },
	envelope.Postponed:    func(e *envelope.Envelope) error { return e.Postpone(time.Second) },
	envelope.Requeued:     (*envelope.Envelope).Requeue,
	envelope.DeadLettered: func(e *envelope.Envelope) error { return e.DeadLetter(errBoom) },
}

func TestTheFirstVerdictWins(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		for range 300 {
			m, e := f.pull(new(message))
			won := make(chan envelope.Outcome, len(failures)+1)
			race := func(o envelope.Outcome, give func(*envelope.Envelope) error) {
				if err := give(e); err == nil {
					won <- o
				} else {
					f.wantErr(err, envelope.ErrFinalized)
				}
			}
			go race(envelope.Acked, (*envelope.Envelope).Ack)
			for o, give := range failures {
				go race(o, give)
			}
			winner := <-won
			f.wantSettled(m, winner)
			if len(won) > 0 || e.Verdict().Outcome != winner {
				f.Fatalf("%v and %d more won, and the Envelope says %v", winner, len(won), e.Verdict().Outcome)
			}
		}
		f.wantLoad(0, 0)
	})
}

func TestDecide(t *testing.T) {
	retried := func(d time.Duration, cause error) envelope.Verdict {
		return envelope.Verdict{Outcome: envelope.Retried, Cause: cause, Delay: d}
	}
	dead := func(cause error) envelope.Verdict {
		return envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
	}
	postponed := func(d time.Duration) envelope.Verdict { return envelope.Verdict{Outcome: envelope.Postponed, Delay: d} }
	permanent := fmt.Errorf("wrapped: %w", retry.Permanent(errBoom))
	for name, tc := range map[string]struct {
		given   envelope.Verdict
		attempt int
		want    envelope.Verdict
		spent   bool
	}{
		"by the policy":       {retried(hook.ByPolicy, errBoom), 3, retried(4*time.Second, errBoom), false},
		"no cause":            {retried(hook.ByPolicy, nil), 1, retried(time.Second, nil), false},
		"its own delay":       {retried(time.Hour, errBoom), 4, retried(time.Hour, errBoom), false},
		"too short":           {retried(0, errBoom), 1, retried(50*time.Millisecond, errBoom), false},
		"last attempt":        {retried(hook.ByPolicy, errBoom), 5, dead(errBoom), true},
		"last, own delay":     {retried(time.Hour, errBoom), 5, dead(errBoom), true},
		"permanent":           {retried(hook.ByPolicy, permanent), 1, dead(permanent), false},
		"permanent and last":  {retried(hook.ByPolicy, permanent), 5, dead(permanent), false},
		"postponed, last":     {postponed(time.Hour), 5, postponed(time.Hour), false},
		"postponed, too soon": {postponed(0), 1, postponed(50 * time.Millisecond), false},
		"dead letter":         {dead(errBoom), 5, dead(errBoom), false},
	} {
		if got, err := decide(tc.given, tc.attempt, verdictPolicy{}); got.Verdict != tc.want || got.LastAttempt != tc.spent || got.InPlace || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, tc.want, tc.spent)
		}
	}
}

func TestDecideLimitsOnlyAWaitInPlaceThatTheHandlerChose(t *testing.T) {
	p := verdictPolicy{inPlace: []envelope.Outcome{envelope.Retried}, waitLeft: time.Millisecond}
	for _, tc := range []struct {
		asked            envelope.Verdict
		inPlace, refused bool
	}{
		{envelope.Verdict{Outcome: envelope.Retried, Delay: hook.ByPolicy}, true, false},
		{envelope.Verdict{Outcome: envelope.Retried, Delay: time.Second}, false, true},
		{envelope.Verdict{Outcome: envelope.Postponed, Delay: time.Second}, false, false},
	} {
		if got, err := decide(tc.asked, 1, p); got.InPlace != tc.inPlace || errors.Is(err, envelope.ErrDelayTooLong) != tc.refused {
			t.Errorf("%+v gave %+v, %v", tc.asked, got, err)
		}
	}
}

func TestAnImpossibleDelayNeverReachesTheBroker(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		m, e := f.pull(new(message))
		if e.Postpone(math.MaxInt64) == nil {
			f.Error("292 years were accepted")
		}
		f.wantSettled(m)
	})
}

func TestAHandlerCannotChangeItsAttempt(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		m, e := f.pull(&message{attempt: 5})
		e.Attempt = 1
		f.wantErr(e.Retry(errBoom), nil)
		f.wantSettled(m, envelope.DeadLettered)
		if m.settledAt != 5 {
			f.Errorf("it was settled as attempt %d", m.settledAt)
		}
	})
}

func TestCommit(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		m, e := f.pull(&message{commitErr: errBoom})
		f.wantErr(e.Commit(f.Context()), errBoom)
		f.wantSettled(m, envelope.Acked)

		m, e = f.pull(&message{commitErr: errBoom})
		f.wantErr(e.Requeue(), nil)
		f.wantErr(e.Commit(f.Context()), errBoom)
		f.wantSettled(m, envelope.Requeued)
	})
}

func TestAutoModeSettlesNothing(t *testing.T) {
	with(t, setup{Auto: true}, func(f *fixture) {
		m, e := f.pull(new(message))
		for _, give := range failures {
			f.wantErr(give(e), envelope.ErrAutoAcked)
		}
		f.wantErr(e.Ack(), nil)
		f.wantErr(e.Commit(f.Context()), nil)
		f.wantSettled(m)
	})
}

func TestWaitingInPlace(t *testing.T) {
	with(t, setup{InPlace: true, Retry: policy.Retry{MaxAttempts: 2}}, func(f *fixture) {
		m, e := f.pull(&message{commitErr: errBoom})
		for _, step := range []struct {
			give    envelope.Outcome
			attempt int
		}{{envelope.Postponed, 1}, {envelope.Retried, 2}, {envelope.Postponed, 2}} {
			old, began := e, time.Now()
			f.wantErr(failures[step.give](e), nil)
			f.wantErr(e.Commit(f.Context()), nil)
			if e = f.next(); time.Since(began) != time.Second || e.Attempt != step.attempt {
				f.Errorf("%v: attempt %d came after %v, want %d after 1s", step.give, e.Attempt, time.Since(began), step.attempt)
			}
			f.wantErr(old.Ack(), envelope.ErrFinalized)
			f.wantSettled(m)
		}
		f.wantErr(e.Retry(errBoom), nil)
		f.wantSettled(m, envelope.DeadLettered)
		if m.settledAt != 2 || len(f.epoch.waits) != 0 {
			f.Errorf("it was settled as attempt %d, and %d timers are kept", m.settledAt, len(f.epoch.waits))
		}
	})
}

func TestAWaitInPlaceEndsWithItsEpoch(t *testing.T) {
	with(t, setup{InPlace: true}, func(f *fixture) {
		m, e := f.pull(new(message))
		f.wantErr(e.Retry(errBoom), nil)
		f.epoch.End()
		time.Sleep(time.Hour)
		f.wantLoad(0, 0)
		f.wantSettled(m)
	})
}
