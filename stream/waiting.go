package stream

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/health"
)

// stallAfter is how long a dead letter or a call of the Store may take before Status says so.
const stallAfter = 2 * time.Second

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

// overdue reports that one has lasted for stallAfter.
func (w *waitList) overdue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	oldest := w.began.Front()
	return oldest != nil && time.Since(oldest.Value.(time.Time)) >= stallAfter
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
	limit     limit
	partition string
	offset    int64 // the lowest with no final verdict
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

// explainHoldUp adds held to a complete Status, if it leaves a worker idle.
func (r *Reader) explainHoldUp(s *health.Status, held holdUp) bool {
	if s.State != health.Subscribed || held.limit != windowLimit && held.limit != aheadLimit {
		return false
	}
	switch {
	case s.WaitingFor == "key", s.WaitingFor == "retry":
		s.Reason += "; " + held.String()
		return true
	case s.WaitingFor != "", s.Active >= r.cfg.Workers:
		return false
	case s.Waiting > 0 && (r.cfg.Key == nil || !r.running.Load()):
		return false
	case s.Waiting > 0:
		s.WaitingFor = "key"
	case r.copies.add(0) > 0:
		s.WaitingFor = "copy"
	case s.Active == 0:
		s.WaitingFor = "retry"
	default:
		s.WaitingFor = "handler"
	}
	s.Reason = held.String()
	return true
}

// logHoldUps logs, once each, the hold-ups that last for stallAfter.
func (r *Reader) logHoldUps() {
	var before, logged holdUp
	ticks := time.NewTicker(stallAfter)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
		case <-r.life.open.Done():
			return
		}
		s, held := r.status()
		if held == before && held != logged && r.explainHoldUp(&s, held) {
			r.log.Warn("a partition is held up while workers are idle", "waiting_for", s.WaitingFor, "reason", s.Reason)
			logged = held
		}
		before = held
	}
}
