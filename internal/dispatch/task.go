package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/permanent"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/retry"
)

// A requeued message comes straight back, so it is held first.
const (
	FirstRequeue = 100 * time.Millisecond
	LaterRequeue = time.Second
)

// A Task is one Envelope and its verdict.
type Task struct {
	envelope envelope.Envelope

	// The source may set these before Push. Watch takes the place of the Delivery,
	// and a Task under Suspicion needs one.
	Watch      Watcher
	MinAttempt int           // its Envelope's Attempt is no lower
	Due        time.Duration // of a wait in place that goes on; see Unfinished
	Suspicion  Suspicion
	Unbatched  bool // it shares no batch with others

	ahead bool // it came by PushAhead
	alone bool // it is a suspect, and started with nothing else running

	d       *Dispatcher
	epoch   *Epoch
	from    Delivery
	first   *Task // of this delivery: a wait in place ends in a new Task
	key     string
	attempt int // the Envelope's own is the handler's to change
	size    int
	arrived time.Duration

	// Guarded by Dispatcher.mu.
	next    *Task
	offered time.Duration
	verdict envelope.Verdict
	refusal error // why a verdict was turned down; Commit must not ack in its place
	pulled  bool
	inPlace bool // the verdict is a wait here

	// Of the whole delivery, so used on first only. See unpin.
	parking bool
	pins    int
	again   *Task
}

// Decide implements hook.Target.
func (t *Task) Decide(asked envelope.Verdict) error {
	err := t.decide(asked)
	if cfg := &t.d.cfg; cfg.Hooks.Verdict != nil && err == nil && !cfg.Auto {
		cfg.Hooks.Verdict(cfg.Source, t.Verdict())
	}
	return err
}

func (t *Task) decide(asked envelope.Verdict) error {
	d := t.d
	if d.cfg.Auto && asked.Outcome != envelope.Acked {
		return envelope.ErrAutoAcked
	}
	v, spent, err := t.resolve(asked) // unlocked: it calls the user's BackOff
	if err == nil && asked.Delay > 0 && t.waitsInPlace(v) {
		err = t.checkHold(v.Delay)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.notice()
	switch {
	case d.cfg.Auto:
		t.verdict = v
		return nil
	case t.verdict.Outcome != envelope.Undecided:
		return envelope.ErrFinalized
	case t.epoch.ended, errors.Is(t.refusal, envelope.ErrStale), d.phase == halted && v.Outcome != envelope.Acked:
		t.refusal = envelope.ErrStale
		t.release()
		return t.refusal
	case err != nil:
		t.refusal = err
		return err
	case d.phase == draining && spent:
		// The process may be closing what the handler needs. That is not worth
		// a dead letter: the next process gets the last attempt again.
		v = envelope.Verdict{Outcome: envelope.Requeued, Cause: v.Cause}
	default:
		v = d.judge(t, asked, v, spent || v.Outcome == envelope.Retried)
	}

	d.journal.verdict(v)
	if t.verdict, t.inPlace = v, t.waitsInPlace(v); t.inPlace {
		t.wait()
	} else {
		if v.Outcome == envelope.DeadLettered && t.ordered() {
			t.first.parking = true
			t.first.pins++
		}
		t.from.Settle(v, t.attempt)
	}
	t.release()
	return nil
}

// release lets go of a pulled Task, as a worker does when its handler returns.
func (t *Task) release() {
	if !t.pulled {
		return
	}
	t.pulled = false
	t.d.returned(t)
	t.unpin()
	t.epoch.outstanding.add(-1)
	if !t.epoch.ended { // or End has counted it out
		t.epoch.pulled--
		t.d.finish(1)
	}
}

// resolve outlives a panic in the user's BackOff or in the cause's methods: it
// also runs outside the handler, where that would end the process.
func (t *Task) resolve(v envelope.Verdict) (resolved envelope.Verdict, spent bool, err error) {
	policy := t.d.cfg.Retry
	defer func() {
		if r := recover(); r != nil {
			t.d.cfg.Log.Error("the retry policy or a handler's error panicked; using the default delays", "error", r)
			v.Cause = errors.New(fmt.Sprint(v.Cause))
			resolved, spent, err = Resolve(v, retry.Policy{MaxAttempts: policy.MaxAttempts}, t.attempt)
		}
	}()
	return Resolve(v, policy, t.attempt)
}

// Resolve applies the retry policy to a verdict on an attempt. It reports
// whether a retry became a dead letter because the attempts were spent.
func Resolve(v envelope.Verdict, policy retry.Policy, attempt int) (_ envelope.Verdict, spent bool, _ error) {
	if v.Outcome != envelope.Retried && v.Outcome != envelope.Postponed {
		return v, false, nil
	}
	if v.Delay > topology.MaxDelay {
		return v, false, fmt.Errorf("%w: %v is beyond the broker's limit; use at most 8 years", envelope.ErrDelayTooLong, v.Delay)
	}
	if v.Outcome == envelope.Retried {
		dead := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: v.Cause}
		if permanent.Is(v.Cause) {
			return dead, false, nil
		}
		delay, again := policy.Delay(attempt)
		if !again {
			return dead, true, nil
		}
		if v.Delay == hook.ByPolicy {
			v.Delay = delay
		}
	}
	v.Delay = max(v.Delay, topology.MinDelay)
	return v, false, nil
}

func (t *Task) ordered() bool { return t.d.cfg.Ordered && t.key != "" }

func (t *Task) waitsInPlace(v envelope.Verdict) bool {
	switch v.Outcome {
	case envelope.Retried, envelope.Postponed:
		return t.d.cfg.InPlace || t.ordered()
	case envelope.Requeued:
		return t.d.cfg.Stream || t.ordered()
	}
	return false
}

// checkHold refuses a wait that the ack timeout would cut short.
func (t *Task) checkHold(delay time.Duration) error {
	if left := t.first.arrived + t.epoch.maxHold - t.d.now(); t.epoch.maxHold > 0 && delay > left {
		return fmt.Errorf("%w: this message waits unacked, and %v is more than the %v that the broker's ack timeout leaves it; "+
			"wait less, raise QueueOptions.AckTimeout, or with keys set UnorderedRetries", envelope.ErrDelayTooLong, delay, max(left, 0).Round(time.Millisecond))
	}
	return nil
}

// A delayed is a wait in place.
type delayed struct {
	id    string // of the message
	cause string // for Status
	due   time.Duration
	timer *time.Timer
}

// wait hands out the same delivery again, in a new Envelope, after the delay.
func (t *Task) wait() {
	d, delay, again := t.d, t.verdict.Delay, &Task{ahead: t.ahead, key: t.key}
	t.from.Open(&again.envelope)
	switch again.envelope.Attempt = t.attempt; t.verdict.Outcome {
	case envelope.Retried:
		again.envelope.Attempt++
	case envelope.Requeued:
		if again.envelope.Redelivered, delay = true, FirstRequeue; t != t.first {
			delay = LaterRequeue
		}
	}
	if t.Suspicion == RepeatSuspect { // it may be a later attempt that crashes
		again.Suspicion = RepeatSuspect
	}
	again.attach(d, t.epoch, t.from, t.first)
	t.offerAfter(delay, again, t.verdict.Outcome.String())
}

// offerAfter holds t's key for the delay, and then offers again.
func (t *Task) offerAfter(delay time.Duration, again *Task, cause string) {
	d := t.d
	t.first.pins++
	t.epoch.waits[t] = delayed{id: again.envelope.ID, cause: cause, due: d.now() + delay, timer: time.AfterFunc(delay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !t.epoch.ended {
			delete(t.epoch.waits, t)
			d.delayed--
			t.first.again = again
			t.unpin()
		}
	})}
	if d.delayed++; !d.journal.watching {
		d.watchWindow(false)
	}
}

// Verdict implements hook.Target.
func (t *Task) Verdict() envelope.Verdict {
	t.d.mu.Lock()
	defer t.d.mu.Unlock()
	return t.verdict
}

// Origin serves hook.OriginOf.
func (t *Task) Origin() (o hook.Origin) {
	if from, ok := t.from.(interface{ Origin() hook.Origin }); ok {
		o = from.Origin()
	}
	t.d.mu.Lock()
	defer t.d.mu.Unlock()
	o.Auto, o.Stale = t.d.cfg.Auto, t.epoch.ended
	return o
}

// Commit implements hook.Target.
func (t *Task) Commit(ctx context.Context) error {
	t.d.mu.Lock()
	refusal, undecided := t.refusal, t.verdict.Outcome == envelope.Undecided
	t.d.mu.Unlock()
	if undecided && refusal != nil {
		return refusal
	}
	if err := t.Decide(envelope.Verdict{Outcome: envelope.Acked}); err != nil && !errors.Is(err, envelope.ErrFinalized) {
		return err
	}
	if t.d.worksOff() || t.inPlace { // the broker has nothing to process
		return nil
	}
	return t.from.Commit(ctx)
}
