package stream

import (
	"cmp"
	"container/list"
	"errors"
	"sync"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
)

var (
	errSlowCopy  = errors.New("the broker has not confirmed a dead letter")
	errSlowStore = errors.New("the Store has not answered")
)

// Report implements engine.Source.
func (p *partition) Report() engine.Report {
	p.mu.Lock()
	report, retired := engine.Report{State: p.state, Err: p.err}, p.stopped
	p.mu.Unlock()
	blocked, window := p.blockage()
	report.Window, report.WindowFull = window, blocked.windowFull
	switch trouble := p.r.conn.Consume.Err(); {
	case retired:
		return engine.Report{State: health.Closed}
	case report.State == health.Subscribed:
		p.r.explainStall(&report, blocked.limit)
	case trouble != nil:
		report.State, report.Err, report.Reason = health.Reconnecting, trouble, engine.Reasonf("broker", "the connection to the broker is down")
	case errors.As(report.Err, new(storeError)):
		report.Reason = engine.Reasonf("store", "a partition waits for the store to load or save its position")
	case report.Err != nil:
		report.Reason = engine.Reasonf("broker", "a partition waits for the broker to let it be read")
	}
	return report
}

// explainStall says whether dead letters or the Store keep a partition, which is at that limit, from going on.
func (r *Reader) explainStall(report *engine.Report, at limit) {
	active, _ := r.runner.Scheduler.Load()
	copyErr, storeErr, stopped := r.deadLetters.copier.Err(), *r.positions.err.Load(), at != noLimit && active == 0
	switch report.Err = cmp.Or(storeErr, copyErr); {
	case r.deadLetters.waits.overdue(), copyErr != nil && stopped && at != storeLimit:
		report.State, report.Err = health.Stalled, cmp.Or(copyErr, errSlowCopy)
		report.Reason = engine.Reasonf("copy", "a dead letter waits for the broker to take it, and the position stays below it")
	case r.positions.commitWaits.overdue(), storeErr != nil && stopped, at == storeLimit && (storeErr != nil || r.positions.flushWaits.overdue()):
		report.State, report.Err = health.Stalled, cmp.Or(storeErr, errSlowStore)
		report.Reason = engine.Reasonf("store", "reading waits for the store to save a position")
	}
}

// A waitTimer times the waits of one kind that are going on.
type waitTimer struct {
	mu    sync.Mutex
	began list.List // of time.Time, oldest first
}

func (w *waitTimer) begin() (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.began.PushBack(time.Now())
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.began.Remove(e)
	}
}

// overdue reports that one has lasted long enough for Status to say so.
func (w *waitTimer) overdue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	oldest := w.began.Front()
	return oldest != nil && time.Since(oldest.Value.(time.Time)) >= engine.StalledAfter
}
