package combination_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/health"
)

const (
	// longestSilence is how long a backlog may stand still with no reason given.
	// It allows for the check of the suspects' queue, every 10 s.
	longestSilence = 20 * time.Second

	// longestStandstill is how long nothing may start or end once the faults are
	// over. It is well below the broker's ack timeout, which would end many a stall.
	longestStandstill = longestJob + 4*time.Minute

	longestRun = 12 * time.Hour
)

// checkStatus is rule 3: work progresses, or Status says why not.
func (w *world) checkStatus() {
	ready, held := w.backlog()
	anyAlive, allSilent := false, true
	for _, m := range w.members {
		p := m.process()
		c := p.consumer()
		if c == nil || p.alive.Err() != nil {
			continue
		}
		anyAlive = true
		s := c.Status()
		p.checkLongJobs(s)
		p.checkLag(s)
		if s.Waiting > 0 && p.hasIdleWorker() && s.State != health.Closed && (s.Reason == "" || s.WaitingFor == "") {
			w.history.failf("rule 3: %s has messages in hand and an idle worker, and gives no reason: %s", p.name, describe(s))
		}
		// A standby's reason is no excuse for the active consumer.
		silent := s.Ready() && (s.Reason == "" || s.WaitingFor == "standby") && s.Err == nil && p.handlers.Load() == 0
		allSilent = allSilent && silent
		if w.lasts(p, silent && ready > 0 && !hasOneActive(w.plan)) {
			w.history.failf("rule 3: %s takes none of %d messages, and gives no reason: %s", p.name, ready, describe(s))
		}
	}
	if w.lasts(nil, anyAlive && allSilent && ready+held > 0) {
		w.history.failf("rule 3: %d messages stand still, and no member gives a reason: %s", ready+held, w.describeAll())
	}
}

func (p *process) hasIdleWorker() bool {
	if isPulled(p.world.plan) {
		return p.pulling.Load() > 0
	}
	return int(p.handlers.Load()) < p.world.workers()
}

// lasts reports that p, or with nil every process, has been silent for too long.
func (w *world) lasts(p *process, silent bool) bool {
	since, known := w.silences[p]
	if !silent {
		delete(w.silences, p)
		return false
	} else if !known {
		w.silences[p] = time.Now()
		return false
	}
	_, still := w.history.progress()
	if p != nil {
		still = time.Since(time.Unix(0, p.lastRun.Load()))
	}
	return min(time.Since(since), still) > w.longestSilence()
}

// longestSilence allows for a reader with a filter, which doubles its timeout each time that a subscription goes silent.
func (w *world) longestSilence() time.Duration {
	if isFiltered(w.plan) {
		return longestSilence << max(w.silencings.Load()-1, 0)
	}
	return longestSilence
}

// backlog counts the messages that any member could take, and the others that
// are not done. Those in delay queues are neither: they wait as they were told to.
func (w *world) backlog() (ready, held int) {
	if w.unseenCuts.on() || w.unassigned.on() { // no member can know of what is not its own
		return 0, 0
	}
	if isStream(w.plan) {
		return 0, len(w.unread())
	}
	counts := w.broker.Counts()
	for _, queue := range w.workQueues() {
		suspects := counts[queue+".suspects"]
		ready, held = ready+counts[queue].Ready, held+counts[queue].Unacked+suspects.Ready+suspects.Unacked
	}
	return ready, held
}

// checkFinished reports whether all the work is done. It must be, some time
// after the last fault.
func (w *world) checkFinished(sinceFaults time.Duration) bool {
	left := 0
	if isStream(w.plan) {
		left = len(w.unread())
	}
	for name, c := range w.broker.Counts() {
		if name != w.dlq() && !isBookkeeping(name) {
			left += c.Ready + c.Unacked + c.PendingDeadLetters
		}
	}
	for _, m := range w.members {
		if p := m.process(); p.consumer() != nil && p.alive.Err() == nil {
			left += p.consumer().Status().Waiting + int(p.handlers.Load())
		}
	}
	if _, still := w.history.progress(); left > 0 && (min(still, sinceFaults) > longestStandstill || sinceFaults > longestRun) {
		w.history.failf("rule 3: %d messages are not done %v after the last fault: %s", left, sinceFaults.Round(time.Second), w.describeAll())
	}
	return left == 0
}

func describe(s health.Status) string {
	return fmt.Sprintf("{%v, reason %q, error %v, %d active, %d waiting, window %d}", s.State, s.Reason, s.Err, s.Active, s.Waiting, s.Window)
}

func (w *world) describeAll() string {
	var b strings.Builder
	for _, m := range w.members {
		if p := m.process(); p.consumer() != nil {
			fmt.Fprintf(&b, "%s %s, ", p.name, describe(p.consumer().Status()))
		}
	}
	return fmt.Sprintf("%squeues %+v", &b, w.broker.Counts())
}
