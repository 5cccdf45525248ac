package stream

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
)

var (
	errSlowCopy  = errors.New("the broker has not confirmed a dead letter")
	errSlowStore = errors.New("the Store has not answered")
)

func (p *partition) Report() engine.Report {
	p.mu.Lock()
	report, stopped, overtime := engine.Report{State: p.state, Err: p.err}, p.stopped, p.overtime
	p.mu.Unlock()
	blocked, window := p.blockage()
	report.Window, report.WindowFull = window, blocked.windowFull
	switch connErr := p.r.conn.Consume.Err(); {
	case stopped:
		return engine.Report{State: health.Closed}
	case overtime:
		report.State, report.Err = health.Stalled, p.overtimeErr()
	case report.State == health.Subscribed:
		p.r.explainStall(&report, blocked.limit)
	case connErr != nil:
		report.State, report.Err, report.Reason = health.Reconnecting, connErr, engine.Reasonf("broker", "the connection to the broker is down")
	case errors.As(report.Err, new(storeError)):
		report.Reason = engine.Reasonf("store", "a partition waits for the store to load or save its position")
	case report.Err != nil:
		report.Reason = engine.Reasonf("broker", "a partition waits for the broker to let it be read")
	}
	return report
}

// explainStall marks report as Stalled if dead letters or the Store block a partition that is at that limit.
func (r *Reader) explainStall(report *engine.Report, at limit) {
	active, _ := r.runner.Scheduler.Load()
	copyErr, storeErr, idle := r.deadLetters.copier.Err(), *r.positions.err.Load(), at != noLimit && active == 0
	switch report.Err = cmp.Or(storeErr, copyErr); {
	case r.deadLetters.waits.overdue(), copyErr != nil && idle && at != storeLimit:
		report.State, report.Err = health.Stalled, cmp.Or(copyErr, errSlowCopy)
		report.Reason = engine.Reasonf("copy", "a dead letter waits for the broker to take it, and the position stays below it")
	case r.positions.commitWaits.overdue(), storeErr != nil && idle, at == storeLimit && (storeErr != nil || r.positions.flushWaits.overdue()):
		report.State, report.Err = health.Stalled, cmp.Or(storeErr, errSlowStore)
		report.Reason = engine.Reasonf("store", "reading waits for the store to save a position")
	}
}

// A waitTimer counts the waits of one kind that have lasted for engine.StalledAfter and not ended.
type waitTimer struct{ overdueWaits atomic.Int64 }

func (w *waitTimer) begin() (end func()) {
	timer := time.AfterFunc(engine.StalledAfter, func() { w.overdueWaits.Add(1) })
	return func() {
		if !timer.Stop() {
			w.overdueWaits.Add(-1)
		}
	}
}

func (w *waitTimer) overdue() bool { return w.overdueWaits.Load() > 0 }

// Progress is how far a Reader has got in one partition.
type Progress struct {
	// Partition is its number, and Stream its own name, by which a Store knows it.
	Partition int
	Stream    string

	// Reading is false before the Reader has started, during a reconnect, and
	// while another member has the partition.
	Reading bool

	// Position is the offset up to which every message is settled, whether that is
	// stored yet or not. It is -1 before the first, and unless Reading.
	Position int64
}

// Progress returns that of each assigned partition, in order.
func (r *Reader) Progress() []Progress {
	var all []Progress
	for _, p := range r.partitions() {
		at := Progress{Partition: p.number, Stream: p.name, Position: -1}
		if ps := p.currentPass(); ps != nil {
			at.Reading = true
			at.Position, _ = ps.progress()
		}
		all = append(all, at)
	}
	return all
}

// partitionsBeingRead returns their numbers, or none for a plain stream.
func (r *Reader) partitionsBeingRead() (numbers []int) {
	for _, at := range r.Progress() {
		if at.Reading && at.Stream != r.cfg.Stream {
			numbers = append(numbers, at.Partition)
		}
	}
	return numbers
}
