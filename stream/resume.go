package stream

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/offset"
)

// A knownPosition is what a partition knows of its position between passes. partition.mu guards it.
type knownPosition struct {
	initial int64 // that of Config.From, for when none is stored; it never changes
	resumed bool  // the latest pass began at a stored position

	// For a member that has lost its lock. See resume.
	stored, reached *int64
	unstored        bool
}

func ptr(n int64) *int64 { return &n }

// resume is resume for a Store that may have lost the position to retention.
// An exchange marks a group that has had one: that group is not new, so it goes
// on from the oldest message, by way of a gap, and not from Config.From.
func (p *partition) resume(s *link.Session) error {
	if err := p.loadPosition(); err != nil {
		return storeError{err}
	}
	if !p.r.positions.store.facts(p.name).Forgets {
		return p.resumePass(p.known.initial)
	}
	mark := topology.Exchange{Name: p.r.cfg.groupedName(p.name) + ".started", Kind: amqp.ExchangeFanout, Internal: true}
	_, stored := p.r.positions.table.Snapshot()[p.name]
	switch marked, err := exchangeExists(s, mark.Name); {
	case marked, stored && topology.AccessRefused(err):
		return p.resumePass(-1)
	case err != nil:
		return err
	}
	if err := p.resumePass(p.known.initial); err != nil {
		return err
	}
	if err := p.r.positions.commit(p.ctx); err != nil {
		return storeError{err}
	}
	return new(topology.Declarer).Exchange(s, &mark)
}

// loadPosition reads the stored position, unless only this Reader can have changed it.
func (p *partition) loadPosition() error {
	r := p.r
	if _, known := r.positions.table.Snapshot()[p.name]; known && r.cfg.Group == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, storeTimeout)
	defer cancel()
	return r.positions.table.Load(ctx, p.name)
}

// resumePass begins a pass where the partition was left. In a group that is the
// stored position, unless that shows that nobody else has had it since.
func (p *partition) resumePass(origin int64) error {
	r := p.r
	position, found, err := r.positions.table.Read(p.ctx, p.name, offset.MemoryOnly)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.known.resumed = found; {
	case err != nil:
		return err
	case p.stopped:
		return errStopped
	case p.known.reached != nil && (!found || p.known.stored != nil && *p.known.stored == position):
		position = *p.known.reached
	case !found:
		position = origin
	default:
		p.known.stored = ptr(position)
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
	p.pass = &pass{p: p, epoch: r.runner.Scheduler.Begin(rules()), roomFreed: make(chan struct{}, 1), tracker: tracker{last: position}}
	p.known.unstored = false
	r.positions.table.Set(p.name, position)
	engine.Signal(r.positions.flushDue) // it reads nothing until then, or a restart would take Config.From afresh, and might skip
	p.notifyChanged()
}

// endPass ends the pass, if any, and leaves its position in the table. Call it with mu held.
func (p *partition) endPass() {
	if p.pass != nil {
		p.endEpoch()
		position, _ := p.pass.progress()
		p.r.positions.table.Set(p.name, position)
		p.pass, p.known.reached = nil, &position
		p.notifyChanged()
	}
}

// suspend follows the loss of the connection or the lock. A member stores nothing
// more, since the position may be another's by now.
func (p *partition) suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endPass(); p.r.cfg.Group != "" {
		p.r.positions.table.Remove(p.name)
		p.known.unstored = p.known.reached != nil && (p.known.stored == nil || *p.known.stored != *p.known.reached)
	}
}

// enterStandby forgets what this member had reached, since another has gone on.
func (p *partition) enterStandby() {
	p.mu.Lock()
	p.known.reached, p.known.unstored = nil, false
	p.mu.Unlock()
	p.setState(health.Standby, nil)
}

// stopReading ends reading for good, but keeps the lock.
func (p *partition) stopReading() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.endPass()
	p.notifyChanged()
}
