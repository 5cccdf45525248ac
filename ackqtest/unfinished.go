package ackqtest

import (
	"fmt"
	"slices"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/server"
)

// unfinished returns a line for each reader that has work left, or "".
func (r *run) unfinished() (lines string) {
	r.mu.Lock()
	readers := slices.Clone(r.readers)
	r.mu.Unlock()
	for _, rd := range readers {
		s := rd.status()
		load, _ := r.broker.load(rd.name)
		delay := r.recorder.delayLeft(rd.name)             // nothing else counts a stream's waits in place
		receiving := s.Ready() || s.State == health.Paused // in other states, messages may wait where nothing counts them
		if receiving && s.Active+s.Waiting == 0 && load == (server.Load{}) && delay == 0 {
			continue
		}
		lines += fmt.Sprintf("\n%q is %v, with %d in handlers, %d waiting and %d in delay queues", rd.name, s.State, s.Active, s.Waiting+load.Ready, load.Delayed)
		if delay > 0 {
			lines += fmt.Sprintf(", and a delay ends in %v", delay)
		}
		if s.Err != nil {
			lines += ": " + s.Err.Error()
		} else if s.Reason != "" {
			lines += ": " + s.Reason
		}
	}
	return lines
}

// lastAttempt returns a line for the latest attempt that has a verdict, or "".
func (r *run) lastAttempt() string {
	report, _ := r.recorder.snapshot()
	for _, a := range slices.Backward(report.Attempts) {
		if a.Outcome != envelope.Undecided {
			return "\nthe last verdict was at " + a.String()
		}
	}
	return ""
}

// left returns [Report.Left].
func (r *run) left() (left map[string][]Message) {
	_, handled := r.recorder.snapshot()
	for _, queue := range handled {
		if _, waiting := r.broker.load(queue); len(waiting) > 0 {
			if left == nil {
				left = map[string][]Message{}
			}
			left[queue] = waiting
		}
	}
	return left
}
