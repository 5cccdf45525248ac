package stream

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/dispatch"
)

var (
	errSlowCopy  = errors.New("the broker has not confirmed a dead letter")
	errSlowStore = errors.New("the Store has not answered")
)

// A waitList times the waits of one kind that are going on.
type waitList struct {
	mu    sync.Mutex
	began list.List // of time.Time, oldest first
}

func (w *waitList) begin() (end func()) {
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
func (w *waitList) overdue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	oldest := w.began.Front()
	return oldest != nil && time.Since(oldest.Value.(time.Time)) >= dispatch.StalledAfter
}

// A limit is what keeps a pass from taking more messages.
type limit int

const (
	noLimit     limit = iota
	windowLimit       // too many, or too large, have no final verdict
	aheadLimit        // MaxAhead, beyond a message with no final verdict
	storeLimit        // its position has to be stored first
)

// A holdUp is a partition that reads no further, and why.
type holdUp struct {
	limit      limit
	partition  string
	offset     int64 // the lowest with no final verdict
	everywhere bool  // no other partition can be read either
}

func (h holdUp) String() string {
	setting := "its window is full (Config.Prefetch)"
	if h.limit == aheadLimit {
		setting = "it is as far ahead as it may be (Config.MaxAhead)"
	}
	return fmt.Sprintf("%q is read no further, since %s and the message at offset %d is not settled", h.partition, setting, h.offset)
}

// explainStall sets what the Reader's dead letters or its Store hold up.
func (r *Reader) explainStall(s *health.Status, held holdUp, storeErr error) {
	active, _ := r.dispatch.Load()
	copyErr, atRest := r.copier.Trouble(), held.limit != noLimit && active == 0
	s.Err = cmp.Or(storeErr, copyErr)
	switch {
	case r.copyWaits.overdue(), copyErr != nil && atRest && held.limit != storeLimit:
		s.State, s.Err = health.Stalled, cmp.Or(copyErr, errSlowCopy)
		s.WaitingFor, s.Reason = "copy", "a dead letter waits for the broker to take it, and the position stays below it"
	case r.commitWaits.overdue(), storeErr != nil && atRest, held.limit == storeLimit && (storeErr != nil || r.flushWaits.overdue()):
		s.State, s.Err = health.Stalled, cmp.Or(storeErr, errSlowStore)
		s.WaitingFor, s.Reason = "store", "reading waits for the store to save a position"
	}
}

// explainHoldUp adds held to a complete Status, and reports whether it leaves a worker
// idle. The dispatcher sees only the sum of the windows, and neither bytes nor MaxAhead.
func (r *Reader) explainHoldUp(s *health.Status, held holdUp) bool {
	if s.State != health.Subscribed || held.limit != windowLimit && held.limit != aheadLimit {
		return false
	}
	switch {
	case s.WaitingFor == "key", s.WaitingFor == "retry":
		s.Reason += "; " + held.String()
		if lasting := r.lasting.Load(); lasting != nil && *lasting == held && held.everywhere && s.Active == 0 {
			s.State, s.Err = health.Stalled, errors.New(s.Reason)
		}
	case s.WaitingFor != "", s.Active >= r.cfg.Workers, s.Waiting > 0:
		return false
	case r.copies.add(0) > 0:
		s.WaitingFor, s.Reason = "copy", held.String()
	case s.Active > 0:
		s.WaitingFor, s.Reason = "handler", held.String()
	default:
		return false
	}
	return true
}

// watchHoldUps finds the hold-ups that last, and logs each once.
func (r *Reader) watchHoldUps() {
	var before, logged holdUp
	ticks := time.NewTicker(dispatch.StalledAfter)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
		case <-r.life.open.Done():
			return
		}
		s, held := r.status()
		if held != before {
			before = held
			r.lasting.Store(nil)
			continue
		}
		if r.lasting.Store(&held); held != logged && r.explainHoldUp(&s, held) {
			r.log.Warn("a partition is held up while workers are idle", "waiting_for", s.WaitingFor, "reason", s.Reason)
			logged = held
		}
	}
}
