package combination_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

var (
	errFailed = errors.New("failed")

	// The handler acts on these once it has been through its whole batch.
	errPanic  = errors.New("panic")
	errGoexit = errors.New("goexit")
	errCrash  = errors.New("crash")
)

// A verdict is one thing that a handler can do with a message.
type verdict struct {
	name    string
	percent int              // its chance of being in a plan
	when    func(*plan) bool // nil is always
	work    []time.Duration  // how long the handler may take first; nil is briefly
	deaf    bool             // it ignores its context meanwhile
	always  bool             // the message never gets past this step
	give    func(context.Context, *envelope.Envelope) error

	reports      bool // it calls Progress while it works
	watchesDrain bool // it stops working when a drain begins
}

var longJobs = []time.Duration{3 * time.Second, 40 * time.Second, longestJob}

// longestJob outlasts the default StuckAfter.
const longestJob = 6 * time.Minute

func ack(_ context.Context, e *envelope.Envelope) error     { return e.Ack() }
func requeue(_ context.Context, e *envelope.Envelope) error { return e.Requeue() }

func returns(err error) func(context.Context, *envelope.Envelope) error {
	return func(context.Context, *envelope.Envelope) error { return err }
}

var verdicts = []verdict{
	{name: "commit", percent: 35, give: func(ctx context.Context, e *envelope.Envelope) error { return e.Commit(ctx) }},
	{name: "retry", percent: 35, give: func(_ context.Context, e *envelope.Envelope) error { return e.Retry(errFailed) }},
	{name: "retry-after", percent: 25, give: func(_ context.Context, e *envelope.Envelope) error { return e.RetryAfter(7*time.Second, errFailed) }},
	{name: "postpone", percent: 25, give: func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(300 * time.Millisecond) }},
	{name: "postpone-long", percent: 20, give: func(_ context.Context, e *envelope.Envelope) error { return e.Postpone(time.Minute) }},
	{name: "requeue", percent: 35, give: requeue},
	{name: "dead-letter", percent: 35, give: func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errFailed) }},
	{name: "retry-commit", percent: 20, give: func(ctx context.Context, e *envelope.Envelope) error {
		return errors.Join(e.Retry(errFailed), e.Commit(ctx))
	}},
	{name: "requeue-commit", percent: 10, give: func(ctx context.Context, e *envelope.Envelope) error {
		return errors.Join(e.Requeue(), e.Commit(ctx))
	}},
	{name: "dead-letter-commit", percent: 20, give: func(ctx context.Context, e *envelope.Envelope) error {
		return errors.Join(e.DeadLetter(errFailed), e.Commit(ctx))
	}},
	{name: "ack-then-work", percent: 20, when: isRun, give: func(ctx context.Context, e *envelope.Envelope) error {
		return errors.Join(e.Ack(), sleep(ctx, 2*time.Second))
	}},
	{name: "retry-then-work", percent: 20, when: isRun, give: func(ctx context.Context, e *envelope.Envelope) error {
		return errors.Join(e.RetryAfter(0, errFailed), sleep(ctx, 2*time.Second))
	}},
	{name: "error", percent: 35, give: returns(errFailed)},
	{name: "permanent", percent: 20, give: returns(retry.Permanent(errFailed))},
	{name: "forgotten", percent: 20, when: isRun, give: returns(nil)},
	{name: "panic", percent: 20, when: isRun, give: returns(errPanic)},
	{name: "goexit", percent: 10, when: isRun, give: returns(errGoexit)},
	{name: "crash", percent: 15, give: returns(errCrash)},
	{name: "long", percent: 35, work: longJobs, give: ack},
	{name: "long-deaf", percent: 20, work: longJobs, deaf: true, give: ack},
	{name: "long-progress", percent: 15, work: longJobs, reports: true, give: ack},
	{name: "long-until-drain", percent: 15, work: longJobs, watchesDrain: true, give: requeueIfDraining},
	{name: "hang", percent: 70, when: parksHangs, work: []time.Duration{longestRun}, always: true, give: ack},
}

// A step is what one handler run does with a message, some times in a row.
type step struct {
	*verdict
	takes time.Duration
	times int
}

func (s step) String() string { return fmt.Sprintf("%dx %s after %v", s.times, s.name, s.takes) }

func (p *plan) drawScripts() {
	for i := range verdicts {
		v := &verdicts[i]
		d, ok := p.draws(v.name, v.percent, v.when)
		if !ok {
			continue
		}
		for range pick(d, 1, 1, 2, 5) {
			m, s := pick(d, p.messages...), step{v, pick(d, 0, time.Millisecond, 200*time.Millisecond), pick(d, 1, 1, 2, 6, 10)}
			if v.work != nil {
				s.takes, s.times = pick(d, v.work...), min(s.times, 6)
			}
			if isPartitioned(p) && s.takes == longestJob { // a group talks every second, which makes virtual time costly
				s.times = 1
			}
			m.script = slices.Insert(m.script, d.IntN(len(m.script)+1), s)
		}
	}
}

// step returns what to do with m when it has run n times before.
func (p *plan) step(m *message, n int) step {
	for _, s := range m.script {
		if n -= s.times; n < 0 || s.always {
			return s
		}
	}
	usual := []time.Duration{0, 3 * time.Millisecond, 200 * time.Millisecond}
	return step{&verdict{name: "ack", give: ack}, usual[p.seed%3], 1}
}

// sleep returns an error if ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
