package engine

import (
	"slices"

	"github.com/ackq/ackq/internal/share"
)

// maxIdleWorkers is how many goroutines wait for messages in a Scheduler that shares a pool. More
// start as they are needed. Otherwise each queue would have one for every worker of the pool.
const maxIdleWorkers = 4

// enterPool takes the worker that the gate was offered, and makes sure that a goroutine is there for the next.
func (w *worker) enterPool() {
	if s := w.s; s.pool != nil {
		if w.poolRun = s.pool.member.Start(); s.meter.idle == 0 && len(s.runs) < s.cfg.Workers {
			s.addWorker(w.handler)
		}
	}
}

// leavePool frees the pool's worker, if w has one. The gate must be asked next.
func (w *worker) leavePool() {
	if w.poolRun != (share.Run{}) {
		w.poolRun.End()
		w.poolRun = share.Run{}
	}
}

// endIfSpare reports whether w's goroutine should end, because enough others wait.
func (w *worker) endIfSpare() bool {
	s := w.s
	if s.pool == nil || s.meter.idle < maxIdleWorkers*w.handler.size {
		return false
	}
	s.runs = slices.DeleteFunc(s.runs, func(r *run) bool { return r == &w.run })
	return true
}
