package consumer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/link"
)

// A message is dead-lettered after this many crashes with it in a handler. The
// second limit is for one that is too slow to run alone. It leaves room for a long
// healthy job to be running through all the crashes of another message.
const (
	maxCrashesAlone = 3
	maxCrashes      = 10
)

// A tracked message runs from the suspects queue, so that a crash is
// recorded against it. It implements engine.Tracker.
type tracked struct {
	engine.ManualDelivery
	queue *suspectQueue
	task  *engine.Task
	raw   *amqp.Delivery // as it arrived
	name  string         // of the copy that it arrived as, if any

	fetched time.Time // when its copy was fetched; guarded by suspectQueue.mu

	// original is its delivery from the work queue. It is nil once that is acked,
	// and for a message that was found in the suspects queue.
	original atomic.Pointer[delivery]

	mu      ioMutex // held while its copy is replaced or settled
	crashes header.Crashes
	running header.Running
	shared  bool // Share can come before Enter

	decided atomic.Bool
	done    chan struct{} // closed once the verdict is carried out, or given up
	err     error         // set before done
}

// newTracked sets task up for a delivery from the work queue or, with no original,
// from the suspects queue. It brings the message's record up to date.
func newTracked(s *suspectQueue, task *engine.Task, raw *amqp.Delivery, original *delivery) *tracked {
	r, returned := header.ReadCrashes(raw), header.DeliveryCount(raw)
	older := r.CopyID == "" && original == nil // from a worker that writes no record, and runs each of these alone
	switch {
	case older:
		crashes := s.m.source.returns.unexplained(raw) // this Consumer's own reconnects were none
		r = header.Crashes{Total: crashes, Alone: crashes}
	case r.CopyID == "":
		r = header.Crashes{}
	case r.Running == header.NotRunning, s.m.source.returns.isOwn(r.CopyID):
	case returned == 0 && original == nil: // it never started
	case r.Running == header.RunningAlone:
		r.Total, r.Alone = r.Total+1, r.Alone+1
	default:
		r.Total++
	}
	t := &tracked{queue: s, task: task, raw: raw, name: r.CopyID, crashes: r, mu: make(ioMutex, 1), done: make(chan struct{})}
	t.original.Store(original)
	switch task.Tracker = t; {
	case t.tooManyCrashes() != nil: // it will not run
	case r.Total > 1:
		task.Suspicion = engine.RepeatSuspect
	case r.Total == 1 || older:
		task.Suspicion = engine.Suspect
	}
	return t
}

// tooManyCrashes returns why the message must not run again, or nil.
func (t *tracked) tooManyCrashes() error {
	const why = "it crashes its handler, or runs it out of memory, or hangs past the ack timeout"
	switch r := t.crashes; {
	case r.Alone >= maxCrashesAlone:
		return fmt.Errorf("the process ended %d times while this message was the only one running: %s", r.Alone, why)
	case r.Total >= maxCrashes:
		return fmt.Errorf("the process ended %d times while this message was running, for too long to be run alone: most likely %s", r.Total, why)
	}
	return nil
}

func (t *tracked) Open(e *envelope.Envelope) {
	header.FillEnvelope(e, t.raw, t.queue.m.queue.Name)
	e.Redelivered = true
}

// Enter implements engine.Tracker. A message that cannot be copied runs
// untracked, since waiting would keep its worker from every other.
func (t *tracked) Enter(alone bool) bool {
	s, c, original := t.queue, t.queue.m.c, t.original.Load()
	s.entering.Add(1)
	defer s.entering.Add(-1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.m.source.returns.isUnused(t.name) {
		t.Settle(envelope.Verdict{Outcome: envelope.Acked}, 0)
		return false
	} else if cause := t.tooManyCrashes(); cause != nil {
		v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
		c.stats.Record(v)
		t.Settle(v, header.Read(t.raw, s.m.queue.Name).Attempts)
		return false
	}

	if t.running = header.RunningShared; alone && !t.shared {
		t.running = header.RunningAlone
		c.log.Info("a message that may be crashing the process is run alone", "id", t.raw.MessageId, "crashes", t.crashes.Total)
	}
	ctx := s.m.epoch.Context()
	switch {
	case original == nil:
		t.update(ctx, t.running)
	case !s.replace(ctx, t):
		return ctx.Err() == nil
	default:
		t.original.Store(nil)
		s.m.acks.record(original, ledger.Ack)
		if original.Commit(ctx) != nil { // before it runs, or a crash would leave it in both queues
			return false
		}
	}
	return s.holds(t) && ctx.Err() == nil
}

func (t *tracked) Share() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.shared = true; t.running == header.RunningAlone {
		t.update(t.queue.m.epoch.Context(), header.RunningShared)
	}
}

// Exit implements engine.Tracker. From now on a crash must not count against
// the message, so its copy is settled, or replaced if it has to wait.
func (t *tracked) Exit() {
	t.queue.exiting.Add(1)
	defer t.queue.exiting.Add(-1)
	if t.decided.Load() {
		engine.Within(t.done, engine.StalledAfter)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shared = false
	t.update(t.queue.m.epoch.Context(), header.NotRunning)
}

// update changes what the copy says, if one is held. Call it with mu held.
func (t *tracked) update(ctx context.Context, running header.Running) {
	if t.running = running; t.queue.holds(t) {
		t.queue.replace(ctx, t)
	}
}

func (t *tracked) Settle(v envelope.Verdict, attempt int) (keepKey bool) {
	if original := t.original.Load(); original != nil {
		return original.Settle(v, attempt)
	}
	c := t.queue.m.c
	t.decided.Store(true)
	c.runner.Copies.Add(1) // so that a drain waits
	go func() {
		defer c.runner.Copies.Add(-1)
		t.err = t.carryOut(v, attempt)
		close(t.done)
		t.task.Confirm()
	}()
	return c.cfg.keepsKey(v)
}

func (t *tracked) carryOut(v envelope.Verdict, attempt int) error {
	s, ctx, op, ok := t.queue, t.queue.m.epoch.Context(), ledger.Ack, true
	switch v.Outcome {
	case envelope.Acked:
	case envelope.Requeued:
		op, ok = ledger.Discard, link.Sleep(ctx, engine.FirstRequeueDelay)
	default:
		op, ok = s.m.sendCopy(t.raw, v, attempt)
	}
	if !ok {
		return errGivenUp
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if v.Outcome == envelope.Requeued { // the copy goes back to the work queue, with its record
		t.crashes = header.Crashes{}
		t.update(ctx, header.NotRunning)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settle(t, op) != nil {
		return envelope.ErrStale
	}
	return nil
}

func (t *tracked) Commit(ctx context.Context) error {
	if original := t.original.Load(); original != nil {
		return original.Commit(ctx)
	}
	result := make(chan error, 1)
	go func() {
		<-t.done
		t.queue.mu.Lock()
		defer t.queue.mu.Unlock()
		if t.err == nil && t.queue.roundTrip() != nil {
			result <- envelope.ErrStale
		} else {
			result <- t.err
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
