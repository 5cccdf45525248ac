package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/health"
)

// StalledAfter is how long a source can be unable to go on before Status says Stalled.
const StalledAfter = 2 * time.Second

const defaultStuckAfter = 5 * time.Minute

// Status combines the reports of the sources with what the Scheduler knows.
func (r *Runner) Status() health.Status {
	r.mu.Lock()
	sources, started := r.sources, r.started
	r.mu.Unlock()
	report := merge(sources)
	switch paused, _ := r.Paused(); {
	case r.shutdown.closed.Load():
		report.override(health.Closed)
	case r.Closing().Err() != nil:
		report.override(health.Draining)
	case paused:
		report.override(health.Paused)
	case !started:
		report.override(health.Idle)
	case report.State != health.Reconnecting:
		report.addSilence(r.conn.SilenceErr())
	}
	if report.Err == nil && report.State < health.Draining {
		report.Err = r.conn.RenewalErr()
	}
	s := r.Scheduler.status(report, r.conn.PublishErr())
	if explain := r.Scheduler.cfg.Explain; explain != nil {
		explain(&s)
	}
	return s
}

// merge returns the Report of the source that is in the worst state, with the window of all of them.
func merge(sources []Source) Report {
	order := []health.State{health.Standby, health.Subscribed, health.Stalled, health.Subscribing, health.Reconnecting}
	worst, hint := Report{State: health.Standby}, Reason{}
	window, full := 0, true
	for _, source := range sources {
		r := source.Report()
		if by := slices.Index(order, r.State) - slices.Index(order, worst.State); by > 0 || by == 0 && worst.Err == nil {
			worst = r
		}
		window, full = window+r.Window, full && (r.WindowFull || r.Window == 0)
		if r.Hint.Word != "" { // a source that was added later is more specific
			hint = r.Hint
		}
	}
	worst.Window, worst.WindowFull, worst.Hint = window, full && window > 0, hint
	return worst
}

// override replaces what the sources have said with the Runner's own state.
func (r *Report) override(state health.State) { r.State, r.Err, r.Reason = state, nil, Reason{} }

// addSilence marks a Report as Stalled if err says that the broker does not serve the connection.
// An idle source cannot tell that from an empty queue.
func (r *Report) addSilence(err error) {
	if err != nil {
		r.State, r.Err, r.Reason = health.Stalled, err, Reasonf("broker", "the broker has stopped answering; ackq reconnects if that lasts")
	}
}

// status completes a Report. publishing is why the broker takes no publishes, or nil.
func (s *Scheduler) status(r Report, publishing error) health.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := health.Status{
		Name: s.cfg.Source.Name, State: r.State, Err: r.Err, Window: r.Window, Active: s.active.n, Waiting: s.backlog.count,
		Counters: s.Stats.counters, LastErr: s.Stats.lastErr, LastErrAt: s.Stats.lastErrAt, LastLoss: s.Stats.lastLoss, LastKept: s.Stats.lastKept,
	}
	if r.State == health.Closed {
		return st
	}
	reason, subscribed := s.reason(), r.State == health.Subscribed
	switch {
	case subscribed && reason.Err != nil:
		st.State, st.Err = health.Paused, reason.Err
	case reason.Word == "" && (subscribed || r.State == health.Subscribing): // one of several sources may be subscribing
		reason = r.Hint
	case r.WindowFull && (reason.Word == "key" || reason.Word == "retry"):
		reason.Text += windowFullText(r.Window)
		if subscribed && s.active.n == 0 && s.backlog.delayed > 0 && s.now()-s.meter.progressAt >= StalledAfter {
			st.State, st.Err = health.Stalled, windowFullError(reason.Text)
		}
	}
	if r.Reason.Word != "" {
		reason = r.Reason
	}
	st.WaitingFor, st.Reason = reason.Word, reason.Text
	s.checkStuck(&st, publishing)
	return st
}

// checkStuck sets Stuck if no handler has finished for too long. While the broker
// takes no publishes, and for a short time after, a handler that waits is not stuck.
func (s *Scheduler) checkStuck(st *health.Status, publishing error) {
	limit := cmp.Or(s.cfg.StuckAfter, max(defaultStuckAfter, 2*min(s.cfg.HandlerTimeout, 1<<61)))
	switch still := s.now() - s.meter.progressAt; {
	case s.active.n == 0 || still < limit || st.State == health.Draining:
	case publishing != nil:
		st.State, st.Err, s.meter.blockedAt = health.Stalled, publishing, s.now()
	case s.now()-s.meter.blockedAt >= min(limit, time.Minute):
		st.State = health.Stuck
		st.Err = fmt.Errorf("%d in hand, and none has finished for %v; a handler hangs, or an Envelope from Next was given no verdict, "+
			"or a long job does not call Envelope.Progress", s.active.n, still.Round(time.Second))
	}
}

// A windowFullError says that every message in the window waits in place, or behind one that does.
type windowFullError string

func (e windowFullError) Error() string { return string(e) }

// A stallLogger logs once when waits in place fill the window. It checks for as long as there
// are any, since an arrival or the end of a handler can fill it. Scheduler.mu guards it.
type stallLogger struct {
	r        *Runner
	checking bool
}

func (l *stallLogger) start() {
	if !l.checking {
		l.checkLater(false)
	}
}

func (l *stallLogger) checkLater(logged bool) {
	s := l.r.Scheduler
	if l.checking = s.backlog.delayed > 0; !l.checking {
		return
	}
	time.AfterFunc(StalledAfter, func() {
		err := l.r.Status().Err
		stalled := errors.As(err, new(windowFullError))
		if stalled && !logged {
			s.cfg.Log.Warn("stalled: the window is full of messages that wait for a retry; raise the window, or shorten the wait", "reason", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		l.checkLater(stalled)
	})
}
