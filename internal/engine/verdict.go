package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// Decide implements hook.Target. Every verdict on an Envelope arrives here.
func (a *attempt) Decide(asked envelope.Verdict) error {
	var refusal error
	action := Action{Verdict: asked}
	if asked.Outcome != envelope.Acked { // an ack is the common case, and leads to nothing else
		if a.autoAcked {
			return envelope.ErrAutoAcked
		}
		action, refusal = a.decideSafely(asked, a.policy(asked)) // unlocked, since it calls the user's BackOff
	}
	err := a.apply(asked, action, refusal)
	if cfg := &a.task.epoch.s.cfg; cfg.Hooks.Verdict != nil && err == nil && !a.autoAcked {
		cfg.Hooks.Verdict(cfg.Source, a.Verdict())
	}
	return err
}

// policy returns what applies to a verdict on a.
func (a *attempt) policy(asked envelope.Verdict) verdictPolicy {
	t := a.task
	s, rules := t.epoch.s, &t.epoch.rules
	p := verdictPolicy{retry: s.cfg.Retry, inPlace: rules.InPlace, waitLeft: math.MaxInt64}
	if t.key != "" {
		p.inPlace = rules.InPlaceWithKey
	}
	if rules.MaxWait > 0 && asked.Delay > 0 {
		p.waitLeft = t.arrived + rules.MaxWait - s.now()
	}
	if a.retryUntil != 0 {
		p.retryWithin = max(a.retryUntil-s.now(), 0)
	}
	return p
}

// RetryUntil implements hook.RetryLimiter.
func (a *attempt) RetryUntil(t time.Time) { a.retryUntil = t.Sub(a.task.epoch.s.born) }

// decideSafely is decide, but recovers from a panic in the user's BackOff or in the
// cause's methods. It also runs outside the handler, where a panic would end the process.
func (a *attempt) decideSafely(asked envelope.Verdict, p verdictPolicy) (action Action, err error) {
	defer func() {
		if r := recover(); r != nil {
			a.task.epoch.s.cfg.Log.Error("the retry policy or a handler's error panicked; using the default delays", "error", r)
			asked.Cause, p.retry.BackOff = errors.New(fmt.Sprint(asked.Cause)), nil
			action, err = decide(asked, a.number, p)
		}
	}()
	return decide(asked, a.number, p)
}

// apply carries out what decide returned, unless the verdict comes too late.
func (a *attempt) apply(asked envelope.Verdict, action Action, refusal error) error {
	t, s := a.task, a.task.epoch.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkRunContext()
	switch {
	case a.autoAcked:
		a.verdict = asked
		a.decided.Store(true)
		return nil
	case a.verdict.Outcome != envelope.Undecided:
		return envelope.ErrFinalized
	case t.epoch.ended, errors.Is(a.refusal, envelope.ErrStale), s.drain.phase == halted && asked.Outcome != envelope.Acked:
		a.refusal = envelope.ErrStale
		s.finishPulled(t)
		return a.refusal
	case refusal != nil:
		a.refusal = refusal
		return refusal
	case s.drain.phase == draining && action.LastAttempt:
		// The shutdown may have closed what the handler needs, so the next process repeats the attempt.
		action = a.policy(asked).action(envelope.Verdict{Outcome: envelope.Requeued, Cause: action.Cause})
	default:
		for _, r := range s.gates.reviewers {
			action = a.policy(asked).action(r.Review(t, asked, action))
		}
	}

	s.Stats.count(action.Verdict)
	a.decided.Store(true)
	switch a.verdict, a.inPlace = action.Verdict, action.InPlace; {
	case a.inPlace:
		s.putOff(t)
	case t.from.Settle(a.verdict, a.number):
		s.move(t, onSettleLater)
	default:
		s.move(t, onSettle)
	}
	s.finishPulled(t)
	return nil
}

func (a *attempt) Verdict() envelope.Verdict {
	s := a.task.epoch.s
	s.mu.Lock()
	defer s.mu.Unlock()
	return a.verdict
}

func (a *attempt) Origin() hook.Origin {
	o, e := a.task.from.Origin(), a.task.epoch
	e.s.mu.Lock()
	defer e.s.mu.Unlock()
	o.Auto, o.Stale, o.Age = a.autoAcked, e.ended, e.s.now()-a.task.arrived
	return o
}

func (a *attempt) Commit(ctx context.Context) error {
	s := a.task.epoch.s
	s.mu.Lock()
	refusal, undecided := a.refusal, a.verdict.Outcome == envelope.Undecided
	s.mu.Unlock()
	if undecided && refusal != nil {
		return refusal
	}
	if err := a.Decide(envelope.Verdict{Outcome: envelope.Acked}); err != nil && !errors.Is(err, envelope.ErrFinalized) {
		return err
	}
	if a.inPlace { // the broker has nothing to process
		return nil
	}
	return a.task.from.Commit(ctx)
}
