package dispatch

import (
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/health"
)

// StalledAfter is how long a source can be unable to go on before Status says Stalled.
const StalledAfter = 2 * time.Second

// explain says why messages wait, unless every worker is busy or the source has said so.
func (d *Dispatcher) explain(s *health.Status, full bool) {
	if s.State == health.Closed {
		return
	}
	word, reason := d.reason()
	if full && (word == "key" || word == "retry") {
		reason += fmt.Sprintf("; the window of %d is full, so no other message can arrive", s.Window)
		if s.State == health.Subscribed && d.active == 0 && d.delayed > 0 && d.now()-d.journal.moved >= StalledAfter {
			s.State, s.Err = health.Stalled, windowFullError(reason)
		}
	}
	if s.Reason == "" {
		s.WaitingFor, s.Reason = word, reason
	}
}

// A windowFullError says that all in the window waits in place, or behind a message that does.
type windowFullError string

func (e windowFullError) Error() string { return string(e) }

// reason follows the order in which take looks at things.
func (d *Dispatcher) reason() (word, reason string) {
	now, head, i := d.now(), d.ready.head, &d.isolation
	if i.waiting.len > 0 {
		head = i.waiting.head
	}
	switch {
	case d.over():
		return "drain", fmt.Sprintf("shutting down: nothing new starts, and %d still running", d.active)
	case d.paused && d.phase == running, head != nil && head.epoch.holds > 0:
		return "pause", "paused until Resume is called"
	case d.circuit.open:
		return "breaker", "the circuit breaker is open, so only one message at a time runs, as a probe"
	case i.busy() && now < i.until, i.alone && now < i.shareBy:
		return "suspect", fmt.Sprintf("a message that may crash the process is run alone; the others wait for at most %v more", max(i.until+shareTime-now, i.shareBy-now).Round(time.Millisecond))
	case i.running != nil && i.waiting.len > 0:
		return "suspect", fmt.Sprintf("%d messages that were running in several crashes are run one after another", i.waiting.len+1)
	case d.meter.idle == 0 || d.waiting+d.delayed == 0:
		return "", ""
	case head == nil:
		return d.whyNoneIsReady(now)
	case now < head.epoch.notBefore:
		return "handover", "it has just taken over, and gives the previous consumer's handlers half a second to stop"
	case head.epoch.aheadOnly > 0 && !head.ahead:
		return "handover", "it has just subscribed, and first looks for messages that an earlier consumer left unfinished"
	case d.inLine:
		return "rate", "waiting for the rate limit"
	case d.waiting < d.cfg.BatchSize && now < head.offered+d.cfg.BatchWait:
		return "batch", fmt.Sprintf("waiting for a batch to fill: it has %d of %d", d.waiting, d.cfg.BatchSize)
	}
	return "", "" // a worker has been woken for it
}

// whyNoneIsReady names the key that holds up the most messages.
func (d *Dispatcher) whyNoneIsReady(now time.Duration) (word, reason string) {
	var longest fifo
	for _, behind := range d.keys {
		if behind.len > longest.len {
			longest = behind
		}
	}
	if longest.len == 0 {
		return "retry", fmt.Sprintf("messages that were put off wait here to run again: %d in all", d.delayed)
	}
	key := longest.head.key
	reason = fmt.Sprintf("messages wait for an earlier one of their key: %d behind key %.100q", longest.len, key)
	for t, wait := range longest.head.epoch.waits {
		if t.key == key {
			return "key", fmt.Sprintf("%s, whose message %q was %v and runs again in %v", reason, wait.id, wait.cause, max(wait.due-now, 0).Round(time.Second))
		}
	}
	return "key", reason + ", whose message is being handled or dead-lettered"
}

// watchWindow logs once when waits in place fill the window. It looks for as long
// as there are any, since an arrival or the end of a handler can bring that about.
func (d *Dispatcher) watchWindow(logged bool) {
	if d.journal.watching = d.delayed > 0 && d.journal.status != nil; !d.journal.watching {
		return
	}
	status := d.journal.status
	time.AfterFunc(StalledAfter, func() {
		err := status().Err
		stalled := errors.As(err, new(windowFullError))
		if stalled && !logged {
			d.cfg.Log.Warn("stalled: the window is full of messages that wait for a retry; raise the window, or shorten the wait", "reason", err)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.watchWindow(stalled)
	})
}
