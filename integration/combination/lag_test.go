package combination_test

import (
	"slices"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/stream"
)

// checkLag is part of rule 10: Lag is never below the number of unsettled messages that a reader holds.
func (p *process) checkLag(s health.Status) {
	w := p.world
	if s.Lag == nil {
		return
	} else if !readsNatively(w.plan) {
		w.history.failf("rule 10: %s has a Lag, and no Transport", p.name)
		return
	}
	if held := s.Waiting + p.undecided(); s.Lag.Messages < int64(held) && p.knowsAllEnds(s) {
		w.history.failf("rule 10: %s holds %d unsettled messages, and its Lag is %+v: %s", p.name, held, *s.Lag, describe(s))
	}
}

// knowsAllEnds reports whether the Lag has each partition that p reads.
func (p *process) knowsAllEnds(s health.Status) bool {
	return !slices.ContainsFunc(p.consumer().(*stream.Reader).Progress(), func(at stream.Progress) bool {
		return at.Reading && (s.Lag == nil || !slices.ContainsFunc(s.Lag.Partitions, func(l health.PartitionLag) bool { return l.Partition == at.Partition }))
	})
}

// undecided counts the messages in p's handlers that have no verdict, and are known not to be stale.
func (p *process) undecided() (n int) {
	w, h := p.world, p.world.history
	mixed := isSuperStream(w.plan) && w.cfg.BatchSize > 0 // the context of a batch outlasts the loss of one of its partitions
	if isAuto(w.plan) || isPulled(w.plan) || mixed || p.handlers.Load() == 0 {
		return 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.runs {
		if r.process == p && r.end == 0 && r.ctx.Err() == nil && r.envelope.Verdict().Outcome == envelope.Undecided {
			n++
		}
	}
	return n
}

// checkLagEnds is part of rule 10: once all is done, each reader knows that its Lag is 0.
func (w *world) checkLagEnds() {
	if !readsNatively(w.plan) {
		return
	}
	began := time.Now()
	w.watch(func() bool {
		for _, m := range w.members {
			p := m.process()
			if p.consumer() == nil || p.running.Err() != nil {
				continue
			}
			s := p.consumer().Status()
			if p.knowsAllEnds(s) && (s.Lag == nil || s.Lag.Messages == 0) {
				continue
			}
			// A process that had to start again may handle messages again.
			if _, still := w.history.progress(); p.handlers.Load() == 0 && min(still, time.Since(began)) > w.longestSilence()+longestStandstill {
				w.history.failf("rule 10: all is done, and the Lag of %s is %+v: %s", p.name, s.Lag, describe(s))
			}
			return w.history.failed()
		}
		return true
	})
}
