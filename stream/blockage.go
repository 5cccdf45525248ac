package stream

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
)

// A limit is what keeps a pass from taking more messages.
type limit int

const (
	noLimit     limit = iota
	windowLimit       // too many, or too large, have no final verdict
	aheadLimit        // MaxAhead, reached beyond a message with no final verdict
	storeLimit        // its position has to be stored first
)

// A blockage is a partition that reads no further, and why.
type blockage struct {
	limit      limit
	partition  string
	offset     int64 // the lowest with no final verdict
	windowFull bool  // it has a whole window of those
	allBlocked bool  // no other partition can be read either
}

func (b blockage) String() string {
	setting := "its window is full (Config.Prefetch)"
	if b.limit == aheadLimit {
		setting = "it is as far ahead as it may be (Config.MaxAhead)"
	}
	return fmt.Sprintf("%q is read no further, since %s and the message at offset %d is not settled", b.partition, setting, b.offset)
}

// blockage returns what blocks p, if anything, and its window. Both are zero unless p is being read.
func (p *partition) blockage() (b blockage, window int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ps := p.pass
	if ps == nil {
		return b, 0
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return blockage{limit: ps.limitReached(p.window.count), partition: p.name, offset: ps.tracker.position() + 1, windowFull: ps.tracker.unsettled >= p.window.count}, p.window.count
}

// worstBlockage returns the blockage with the highest limit.
func (r *Reader) worstBlockage() (worst blockage) {
	allBlocked := true
	for _, p := range r.partitions() {
		b, window := p.blockage()
		if allBlocked = allBlocked && (b.limit != noLimit || window == 0); b.limit > worst.limit {
			worst = b
		}
	}
	worst.allBlocked, worst.windowFull = allBlocked, false
	return worst
}

// explainBlockage adds a blocked partition to s, if it leaves a worker idle. The
// Scheduler knows only the sum of the windows, and neither bytes nor MaxAhead.
func (r *Reader) explainBlockage(s *health.Status) {
	switch b := r.worstBlockage(); {
	case s.State != health.Subscribed || b.limit != windowLimit && b.limit != aheadLimit:
	case s.WaitingFor == "key", s.WaitingFor == "retry":
		s.Reason += "; " + b.String()
		if lasting := r.lastingBlockage.Load(); lasting != nil && *lasting == b && b.allBlocked && s.Active == 0 {
			s.State, s.Err = health.Stalled, errors.New(s.Reason)
		}
	case s.WaitingFor != "", s.Active >= r.cfg.Workers, s.Waiting > 0:
	case r.runner.Copies.Load() > 0:
		s.WaitingFor, s.Reason = "copy", b.String()
	case s.Active > 0:
		s.WaitingFor, s.Reason = "handler", b.String()
	}
}

// monitorBlockages finds the blockages that last, and logs each once.
func (r *Reader) monitorBlockages() {
	for before, logged := (blockage{}), (blockage{}); link.Sleep(r.runner.Closing(), engine.StalledAfter); {
		b := r.worstBlockage()
		if b != before {
			before = b
			r.lastingBlockage.Store(nil)
			continue
		}
		r.lastingBlockage.Store(&b)
		if s := r.Status(); b != logged && strings.HasSuffix(s.Reason, b.String()) {
			r.log.Warn("a partition is held up while workers are idle", "waiting_for", s.WaitingFor, "reason", s.Reason)
			logged = b
		}
	}
}
