package consumer

import (
	"context"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/dispatch"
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

// A watched is a message that runs from the side queue, so that a crash is
// recorded against it. It implements dispatch.Watcher.
type watched struct {
	side    *sideQueue
	task    *dispatch.Task
	raw     *amqp.Delivery // as it arrived
	crashes header.Crashes

	// original is its delivery from the work queue. It is nil once that is acked,
	// and for a message that was found in the side queue.
	original atomic.Pointer[delivery]

	// Guarded by side.mu.
	running header.Running
	shared  bool // Share can come before Enter

	decided atomic.Bool
	done    chan struct{} // closed once the verdict is carried out, or given up
	err     error         // set before done
}

func newWatched(s *sideQueue, task *dispatch.Task, raw *amqp.Delivery, original *delivery) *watched {
	w := &watched{side: s, task: task, raw: raw, done: make(chan struct{})}
	w.original.Store(original)
	return w
}

// takenOver returns a message that was found in the side queue, with its record
// brought up to date. It reports whether one more return would add a crash to that.
func takenOver(s *sideQueue, raw *amqp.Delivery) (w *watched, counts bool) {
	w = newWatched(s, new(dispatch.Task), raw, nil)
	r, returned := header.ReadCrashes(raw), header.DeliveryCount(raw)
	switch {
	case r.Copy == "": // from a worker that writes no record, and runs each of these alone
		r, counts = header.Crashes{Total: returned, Alone: returned}, true
	case r.Running == header.NotRunning:
	case returned == 0 || s.ch.c.returns.named(r.Copy): // it never started, or it ran here
		counts = true
	case r.Running == header.RunningAlone:
		r.Total, r.Alone = r.Total+1, r.Alone+1
	default:
		r.Total++
	}
	if w.crashes, w.task.Watch = r, w; r.Total > 1 {
		w.task.Suspicion = dispatch.RepeatSuspect
	} else if r.Total == 1 || r.Copy == "" {
		w.task.Suspicion = dispatch.Suspect
	}
	return w, counts
}

// guilt returns why the message must not run again, or nil.
func (w *watched) guilt() error {
	const why = "it crashes its handler, or runs it out of memory"
	switch r := w.crashes; {
	case r.Alone >= maxCrashesAlone:
		return fmt.Errorf("the process ended %d times while this message was the only one running: %s", r.Alone, why)
	case r.Total >= maxCrashes:
		return fmt.Errorf("the process ended %d times while this message was running, for too long to be run alone: most likely %s", r.Total, why)
	}
	return nil
}

// deadLetter parks the message without running it.
func (w *watched) deadLetter(cause error) {
	ch, v := w.side.ch, envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
	ch.c.dispatch.Record(v)
	ch.count(1, 0)
	go func() {
		defer ch.count(-1, 0)
		_ = w.carryOut(v, header.Read(w.raw, ch.queue.Name).Attempts)
	}()
}

// Open implements dispatch.Delivery.
func (w *watched) Open(e *envelope.Envelope) {
	header.Open(e, w.raw, w.side.ch.queue.Name)
	e.Redelivered = true
}

// Enter implements dispatch.Watcher. A message that cannot be copied runs
// unwatched, since waiting would keep its worker from every other.
func (w *watched) Enter(alone bool) bool {
	s, original := w.side, w.original.Load()
	if alone {
		s.ch.c.log.Info("a message that may be crashing the process is run alone", "id", w.raw.MessageId, "crashes", w.crashes.Total)
	}
	s.mu.Lock()
	if w.running = header.RunningShared; alone && !w.shared {
		w.running = header.RunningAlone
	}
	replaced := (original != nil || s.holds(w)) && s.replace(w, w.running)
	held := s.holds(w)
	s.mu.Unlock()

	ctx := s.ch.epoch.Context()
	if original != nil {
		if !replaced {
			return ctx.Err() == nil
		}
		w.original.Store(nil)
		original.record(ledger.Ack)
		if original.Commit(ctx) != nil { // before it runs, or a crash would leave it in both queues
			return false
		}
	}
	return held && ctx.Err() == nil
}

// Share implements dispatch.Watcher.
func (w *watched) Share() {
	w.side.mu.Lock()
	defer w.side.mu.Unlock()
	if w.shared = true; w.running == header.RunningAlone {
		w.update(header.RunningShared)
	}
}

// Exit implements dispatch.Watcher. From now on a crash must not count against
// the message, so its copy is settled, or replaced if it has to wait.
func (w *watched) Exit() {
	if w.decided.Load() {
		within(w.done, dispatch.StalledAfter)
	}
	w.side.mu.Lock()
	defer w.side.mu.Unlock()
	w.update(header.NotRunning)
}

// update changes what the copy says, if one is held. Call it with side.mu held.
func (w *watched) update(running header.Running) {
	if w.running = running; w.side.holds(w) {
		w.side.replace(w, running)
	}
}

// Settle implements dispatch.Delivery.
func (w *watched) Settle(v envelope.Verdict, attempt int) {
	if original := w.original.Load(); original != nil {
		original.Settle(v, attempt)
		return
	}
	ch := w.side.ch
	w.decided.Store(true)
	ch.count(1, 0) // so that a drain waits
	go func() {
		defer ch.count(-1, 0)
		w.err = w.carryOut(v, attempt)
		close(w.done)
		w.task.Parked()
	}()
}

func (w *watched) carryOut(v envelope.Verdict, attempt int) error {
	s, op, ok := w.side, ledger.Ack, true
	switch v.Outcome {
	case envelope.Acked:
	case envelope.Requeued:
		op, ok = ledger.Discard, link.Sleep(s.ch.epoch.Context(), dispatch.FirstRequeue)
	default:
		op, ok = s.ch.sendCopy(w.raw, v, attempt)
	}
	if !ok {
		return errGivenUp
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.holds(w) || s.settle(w, op) != nil {
		return envelope.ErrStale
	}
	return nil
}

// Commit implements dispatch.Delivery.
func (w *watched) Commit(ctx context.Context) error {
	if original := w.original.Load(); original != nil {
		return original.Commit(ctx)
	}
	result := make(chan error, 1)
	go func() {
		<-w.done
		w.side.mu.Lock()
		defer w.side.mu.Unlock()
		if w.err == nil && w.side.prove() != nil {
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
