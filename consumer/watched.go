package consumer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
)

// A message is dead-lettered after this many crashes with it in a handler. The
// second limit is for one that is too slow to run alone. It leaves room for a long
// healthy job to be running through all the crashes of another message.
const (
	maxCrashesAlone = 3
	maxCrashes      = 10
)

// A watched message runs from the suspects queue, so that a crash is
// recorded against it. It implements engine.Watcher.
type watched struct {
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

// newWatched sets task up for a delivery from the work queue or, with no original,
// from the suspects queue. It brings the message's record up to date.
func newWatched(s *suspectQueue, task *engine.Task, raw *amqp.Delivery, original *delivery) *watched {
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
	w := &watched{queue: s, task: task, raw: raw, name: r.CopyID, crashes: r, mu: make(ioMutex, 1), done: make(chan struct{})}
	w.original.Store(original)
	switch task.Watcher = w; {
	case w.tooManyCrashes() != nil: // it will not run
	case r.Total > 1:
		task.Suspicion = engine.RepeatSuspect
	case r.Total == 1 || older:
		task.Suspicion = engine.Suspect
	}
	return w
}

// tooManyCrashes returns why the message must not run again, or nil.
func (w *watched) tooManyCrashes() error {
	const why = "it crashes its handler, or runs it out of memory, or hangs past the ack timeout"
	switch r := w.crashes; {
	case r.Alone >= maxCrashesAlone:
		return fmt.Errorf("the process ended %d times while this message was the only one running: %s", r.Alone, why)
	case r.Total >= maxCrashes:
		return fmt.Errorf("the process ended %d times while this message was running, for too long to be run alone: most likely %s", r.Total, why)
	}
	return nil
}

func (w *watched) Open(e *envelope.Envelope) {
	w.queue.m.fill(e, w.raw)
	e.Redelivered = true
}

// Enter implements engine.Watcher. A message that cannot be copied runs
// unwatched, since waiting would keep its worker from every other.
func (w *watched) Enter(alone bool) bool {
	s, c, original := w.queue, w.queue.m.c, w.original.Load()
	s.entering.Add(1)
	defer s.entering.Add(-1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.m.source.returns.isUnused(w.name) {
		w.Settle(envelope.Verdict{Outcome: envelope.Acked}, 0)
		return false
	} else if cause := w.tooManyCrashes(); cause != nil {
		v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
		c.stats.Record(v)
		w.Settle(v, header.Read(w.raw, s.m.queue.Name).Attempts)
		return false
	}

	if w.running = header.RunningShared; alone && !w.shared {
		w.running = header.RunningAlone
		c.log.Info("a message that may be crashing the process is run alone", "id", w.raw.MessageId, "crashes", w.crashes.Total)
	}
	ctx := s.m.epoch.Context()
	switch {
	case original == nil:
		w.update(ctx, w.running)
	case !s.replace(ctx, w):
		return ctx.Err() == nil
	default:
		w.original.Store(nil)
		s.m.acks.record(original, ledger.Ack)
		if original.Commit(ctx) != nil { // before it runs, or a crash would leave it in both queues
			return false
		}
	}
	return s.holds(w) && ctx.Err() == nil
}

func (w *watched) Share() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared = true; w.running == header.RunningAlone {
		w.update(w.queue.m.epoch.Context(), header.RunningShared)
	}
}

// Exit implements engine.Watcher. From now on a crash must not count against
// the message, so its copy is settled, or replaced if it has to wait.
func (w *watched) Exit() {
	w.queue.exiting.Add(1)
	defer w.queue.exiting.Add(-1)
	if w.decided.Load() {
		chans.Within(w.done, engine.StalledAfter)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shared = false
	w.update(w.queue.m.epoch.Context(), header.NotRunning)
}

// update changes what the copy says, if one is held. Call it with mu held.
func (w *watched) update(ctx context.Context, running header.Running) {
	if w.running = running; w.queue.holds(w) {
		w.queue.replace(ctx, w)
	}
}

func (w *watched) Settle(v envelope.Verdict, attempt int) (keepKey bool) {
	if original := w.original.Load(); original != nil {
		return original.Settle(v, attempt)
	}
	c := w.queue.m.c
	w.decided.Store(true)
	w.queue.m.source.addCopies(1) // so that a drain waits
	go func() {
		defer w.queue.m.source.addCopies(-1)
		w.err = w.carryOut(v, attempt)
		close(w.done)
		w.task.Confirm()
	}()
	return c.cfg.keepsKey(v)
}

func (w *watched) carryOut(v envelope.Verdict, attempt int) error {
	s, ctx, op, ok := w.queue, w.queue.m.epoch.Context(), ledger.Ack, true
	switch v.Outcome {
	case envelope.Acked:
	case envelope.Requeued:
		chans.Within(s.m.c.runner.Closing().Done(), engine.FirstRequeueDelay) // in a drain it cannot come back here
		op, ok = ledger.Discard, ctx.Err() == nil
	default:
		op, ok = s.m.sendCopy(w.raw, v, attempt)
	}
	if !ok {
		return errGivenUp
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if v.Outcome == envelope.Requeued { // the copy goes back to the work queue, with its record
		w.crashes = header.Crashes{}
		if w.update(ctx, header.NotRunning); ctx.Err() != nil {
			return errGivenUp // the copy may still say that it is running, which would count as a crash
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settle(w, op) != nil {
		return envelope.ErrStale
	}
	return nil
}

func (w *watched) Commit(ctx context.Context) error {
	if original := w.original.Load(); original != nil {
		return original.Commit(ctx)
	}
	result := make(chan error, 1)
	go func() {
		<-w.done
		w.queue.mu.Lock()
		defer w.queue.mu.Unlock()
		if w.err == nil && w.queue.roundTrip() != nil {
			result <- envelope.ErrStale
		} else {
			result <- w.err
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
