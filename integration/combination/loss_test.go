package combination_test

import (
	"slices"

	"github.com/ackq/ackq/envelope"
)

// checkNothingLost is rule 1: every message ends acked, parked or still queued.
// Where docs/guarantees.md allows a loss, Status.Dropped must count it, unless
// the process cannot know.
func (w *world) checkNothingLost() {
	kept := map[string]bool{}
	for _, id := range slices.Concat(w.parked(), w.queued()) {
		kept[id] = true
	}
	deadLettered := map[*message]bool{}
	for _, r := range w.history.runs {
		// In Auto mode ackq never learns the outcome after Next, or after a crash.
		unknown := isAuto(w.plan) && (isPulled(w.plan) || r.stale && r.process.killed.Load())
		kept[r.id] = kept[r.id] || r.succeeded > 0 || unknown
		deadLettered[r.message] = deadLettered[r.message] || r.envelope.Verdict().Outcome == envelope.DeadLettered
	}

	var lost, dropped []string
	for _, m := range w.messages[:w.published.Load()] {
		switch {
		case kept[m.id], w.inTransit[m], w.leavesOut(m):
		case isAuto(w.plan), w.cfg.QueueOptions.NoDeadLetter && deadLettered[m]:
			dropped = append(dropped, m.id)
		default:
			lost = append(lost, m.id)
		}
	}
	if len(lost) > 0 {
		w.history.failf("rule 1: %v are not acked, parked or queued", lost)
	}
	var counted int64
	for _, p := range w.processes {
		if c := p.consumer(); c != nil {
			counted += c.Status().Dropped
		}
	}
	if counted < int64(len(dropped)) {
		w.history.failf("rule 1: Status.Dropped counts %d, but %d were dropped: %v", counted, len(dropped), dropped)
	}
}

// checkParkedForCause adds that a message is parked only by a verdict, after its own
// handler outlasted the ack timeout, or as a crash suspect after a process was lost with it in a handler.
func (w *world) checkParkedForCause() {
	cause := map[string]bool{}
	for _, r := range w.history.runs {
		// To another consumer, a lost link or an ack timeout looks like a crash.
		timeout := w.cfg.QueueOptions.AckTimeout
		crashed := r.process.link.wasCut.Load() || r.envelope.Verdict().Outcome == envelope.Undecided && timeout > 0 && len(w.members) > 1
		hung := timeout > 0 && r.step.takes > timeout
		cause[r.id] = cause[r.id] || hung || r.envelope.Verdict().Outcome == envelope.DeadLettered || isCrashProtected(w.plan) && crashed
	}
	for _, id := range w.parked() {
		// A suspect with no record has only its delivery count, which other processes raise.
		if !cause[id] && (!w.byID[id].suspect || len(w.processes) == 1) {
			w.history.failf("rule 1: %s is parked, with no such verdict and no crash", id)
		}
	}
}

func (w *world) parked() []string { return slices.Concat(w.readLetters, w.idsIn(w.dlq())) }

// queued returns the IDs that another process would still get.
func (w *world) queued() (ids []string) {
	if isStream(w.plan) {
		return w.unread()
	}
	for name := range w.broker.Counts() {
		if name != w.dlq() {
			ids = append(ids, w.idsIn(name)...)
		}
	}
	for _, name := range w.workQueues() { // with those that a delay queue has yet to pass on
		_, waiting := w.broker.Load(name)
		for _, m := range waiting {
			ids = append(ids, m.Properties.MessageID)
		}
	}
	return ids
}

// noteCut follows a lost connection in Auto mode. What had left the queue and not
// reached a handler may be lost, with no process to count it.
func (w *world) noteCut() {
	if !w.linkWasCut.Swap(false) || !isAuto(w.plan) {
		return
	}
	queued := w.queued()
	w.history.mu.Lock()
	defer w.history.mu.Unlock()
	for _, m := range w.messages[:w.published.Load()] {
		if w.history.runsOf[m] == 0 && !slices.Contains(queued, m.id) {
			w.inTransit[m] = true
		}
	}
}
