package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/permanent"
	"github.com/ackq/ackq/internal/policy"
	"github.com/ackq/ackq/internal/topology"
)

// A verdictPolicy is all that decide needs besides the verdict and the attempt.
type verdictPolicy struct {
	retry       policy.Retry
	inPlace     []envelope.Outcome // see Rules
	waitLeft    time.Duration      // of Rules.MaxWait
	retryWithin time.Duration      // a retry that would take longer is not made; 0 means no limit
}

// An Action is what a verdict leads to.
type Action struct {
	envelope.Verdict      // the one to carry out
	InPlace          bool // the message waits here; otherwise its source settles it
	Failed           bool // the handler asked for a retry, with an error that is not permanent
	LastAttempt      bool // that retry has become a dead letter
}

// decide returns what a handler's verdict on an attempt leads to. It is a pure function.
func decide(asked envelope.Verdict, attempt int, p verdictPolicy) (Action, error) {
	v := asked
	if v.Outcome != envelope.Retried && v.Outcome != envelope.Postponed {
		return p.action(v), nil
	}
	if v.Delay > topology.MaxDelay {
		return Action{}, fmt.Errorf("%w: %v is beyond the broker's limit; use at most 8 years", envelope.ErrDelayTooLong, v.Delay)
	}
	if v.Outcome == envelope.Retried {
		dead := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: v.Cause}
		if permanent.Is(v.Cause) {
			return Action{Verdict: dead}, nil
		}
		delay, again := p.retry.Delay(attempt)
		if v.Delay == hook.ByPolicy {
			v.Delay = delay
		}
		if !again || p.retryWithin > 0 && v.Delay >= p.retryWithin {
			return Action{Verdict: dead, Failed: true, LastAttempt: true}, nil
		}
	}
	v.Delay = max(v.Delay, topology.MinDelay)
	a := p.action(v)
	if a.InPlace && asked.Delay > 0 && v.Delay > p.waitLeft {
		return Action{}, fmt.Errorf("%w: this message waits unacked, and %v is more than the %v that the broker's ack timeout leaves it; "+
			"wait less, raise QueueOptions.AckTimeout, or with keys set UnorderedRetries", envelope.ErrDelayTooLong, v.Delay, max(p.waitLeft, 0).Round(time.Millisecond))
	}
	return a, nil
}

// action returns the Action that carries out v as it is.
func (p verdictPolicy) action(v envelope.Verdict) Action {
	return Action{Verdict: v, InPlace: slices.Contains(p.inPlace, v.Outcome), Failed: v.Outcome == envelope.Retried}
}
