package stream

import (
	"context"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/offset"
)

// unknown is the value of an offset or count that is not known. -1 is a valid position.
const unknown = math.MinInt64

// A knownPosition is what a partition knows of its position between passes. partition.mu guards it.
type knownPosition struct {
	initial int64 // that of Config.From, used when none is stored; it never changes
	resumed bool  // the latest pass began at a stored position; used only by the goroutine of run

	// For a member that has lost its lock. See resumePass.
	stored, reached int64 // the latest that it loaded or stored, and the end of its last pass; or unknown
	unstored        bool  // reached was not stored
}

// resume loads the position and begins a pass. Some Stores can lose a position to retention, so a marker
// exchange records that the group has had one. Such a group continues from the oldest message,
// and reports a gap. It does not start at Config.From.
func (p *partition) resume(ctx context.Context, s *link.Session, l *lock) error {
	if err := p.loadPosition(ctx); err != nil {
		return storeError{err}
	}
	p.mu.Lock()
	p.lock = l // only now, since the load has waited for any Save from the time of an earlier lock
	p.mu.Unlock()
	if !p.r.positions.store.facts(p.name).Forgets {
		return p.resumePass(p.known.initial)
	}
	marker := topology.Exchange{Name: p.r.cfg.groupedName(p.name) + ".started", Kind: amqp.ExchangeFanout, Internal: true}
	_, stored := p.r.positions.table.Snapshot()[p.name]
	switch marked, err := exchangeExists(s, marker.Name); {
	case marked, stored && topology.AccessRefused(err):
		return p.resumePass(-1)
	case err != nil:
		return err
	}
	if err := p.resumePass(p.known.initial); err != nil {
		return err
	}
	if err := p.r.positions.commit(ctx); err != nil {
		return storeError{err}
	}
	return new(topology.Declarer).Exchange(s, &marker)
}

// loadPosition reads the stored position, unless only this Reader can have changed it.
func (p *partition) loadPosition(ctx context.Context) error {
	r := p.r
	if _, known := r.positions.table.Snapshot()[p.name]; known && r.cfg.Group == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return r.positions.table.Load(ctx, p.name)
}

// resumePass begins a pass at the stored position, or at initial if there is none. If the Store
// shows that no other member has read since the last pass, it begins where that pass ended.
func (p *partition) resumePass(initial int64) error {
	r := p.r
	position, found, err := r.positions.table.Read(p.ctx, p.name, offset.MemoryOnly)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.known.resumed = found; {
	case err != nil:
		return err
	case p.stopped, p.leaving:
		return errStopped
	case p.known.reached != unknown && (!found || p.known.stored == position):
		position = p.known.reached
	case !found:
		position = initial
	default:
		p.known.stored = position
	}
	if r.positions.store.facts(p.name).Row.DB != nil {
		r.positions.table.Remove(p.name) // so that it is saved, which shows whether a transaction may write that row
	}
	p.beginPass(position)
	return nil
}

// beginPass replaces the pass, if any, with one from position. Call it with mu held.
func (p *partition) beginPass(position int64) {
	r := p.r
	if p.pass != nil {
		p.endEpoch()
		r.positions.table.Remove(p.name) // so that it is saved, whatever the Store is thought to have
	}
	epoch := r.runner.Scheduler.Begin(engine.Rules{InPlace: inPlace, InPlaceWithKey: inPlace})
	p.pass = &pass{p: p, epoch: epoch, ctx: epoch.Context(), stored: -1, end: unknown, roomFreed: make(chan struct{}, 1), tracker: tracker{last: position}}
	p.pass.started.Store(position)
	p.known.unstored = false
	r.positions.table.Set(p.name, position)
	chans.Signal(r.positions.flushDue) // nothing is read until it is stored: a restart would locate Config.From again, and might skip messages
	p.notifyChanged()
}

// endPass ends the pass, if any, and leaves its position in the table. Call it with mu held.
func (p *partition) endPass() {
	if p.pass != nil {
		p.endEpoch()
		position, _ := p.pass.progress()
		p.r.positions.table.Set(p.name, position)
		p.pass, p.known.reached = nil, position
		p.notifyChanged()
	}
}

// suspend ends the pass after the connection or the lock is lost. A member of a group
// stores nothing more, since another member may own the position now.
func (p *partition) suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endPass(); p.r.cfg.Group != "" {
		p.r.positions.table.Remove(p.name)
		p.lock = nil
		p.known.unstored = p.known.reached != unknown && p.known.stored != p.known.reached
	}
}

// enterStandby forgets the position that this member reached, since another member is reading.
func (p *partition) enterStandby() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.known.reached, p.known.unstored = unknown, false
	p.state, p.err = health.Standby, nil
	p.notifyChanged()
}

// stopReading ends reading permanently, but keeps the lock.
func (p *partition) stopReading() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.endPass()
	p.notifyChanged()
}
