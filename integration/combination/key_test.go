package combination_test

import (
	"slices"

	"github.com/ackq/ackq/envelope"
)

// checkKeys is rule 2: one key never runs twice at once, and its first successes
// are in order, as far as docs/ordering.md promises.
func (w *world) checkKeys() {
	if !isKeyed(w.plan) || isAuto(w.plan) && isPulled(w.plan) { // there Next frees a key at once
		return
	}
	running := map[string][]*run{}
	for _, r := range w.history.runs {
		if r.key == "" {
			continue
		}
		running[r.key] = slices.DeleteFunc(running[r.key], func(earlier *run) bool { return earlier.end != 0 && earlier.end < r.start })
		for _, earlier := range running[r.key] {
			if !w.mayOverlap(earlier, r) {
				w.history.failf("rule 2: %s started %s while %s ran %s, both of key %s", r.process.name, r.id, earlier.process.name, earlier.id, r.key)
			}
		}
		running[r.key] = append(running[r.key], r)
	}
	if isOrdered(w.plan) {
		w.checkOrder()
	}
}

func (w *world) mayOverlap(earlier, later *run) bool {
	switch {
	case earlier.process == later.process:
		return false
	case earlier.process.killed.Load() && earlier.stale: // it only seems to run
		return true
	case !hasOneActive(w.plan), isAuto(w.plan):
		return true
	case w.mustAwait(earlier):
		return false
	}
	// A handler timeout hides the loss of the channel, but the verdict is then refused.
	stale := earlier.stale || earlier.envelope.Verdict().Outcome == envelope.Undecided
	// A handover waits only for handlers that heed their contexts, and only on a queue.
	return stale && (isStream(w.plan) || isPulled(w.plan) || !earlier.heeds)
}

// noteSentBack allows for a limit that docs/protection.md states. While the broker
// takes a lost consumer for the active one, a standby sends suspects to the back of the queue.
func (w *world) noteSentBack() {
	if w.unseenCuts.on() {
		for _, queue := range w.workQueues() {
			for _, id := range w.idsIn(queue + ".suspects") {
				w.sentBack[id] = true
			}
		}
	}
}

func (w *world) checkOrder() {
	first := map[*message]int{}
	deadLettered := map[*message]bool{}
	for _, r := range w.history.runs {
		at := r.succeeded
		if isAuto(w.plan) { // a failure is final there, and lets the key go on
			at = r.start
		}
		if at > 0 && (first[r.message] == 0 || at < first[r.message]) {
			first[r.message] = at
		}
		deadLettered[r.message] = deadLettered[r.message] || r.envelope.Verdict().Outcome == envelope.DeadLettered
	}
	parked := w.parked()
	previous := map[string]*message{}
	for _, m := range w.messages {
		// A dead letter lets its key go on, and can still come again if its ack is lost.
		gone := slices.Contains(parked, m.id) || w.cfg.QueueOptions.NoDeadLetter && deadLettered[m]
		if m.key == "" || first[m] == 0 || gone || w.sentBack[m.id] {
			continue
		}
		if before := previous[m.key]; before != nil && first[m] < first[before] {
			w.history.failf("rule 2: %s succeeded before %s, which is ahead of it in key %s", m.id, before.id, m.key)
		}
		previous[m.key] = m
	}
}
