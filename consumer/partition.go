package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
)

// An ownedPartition is a partition from when this Consumer gets it until it is handed over. The
// methods that its queueSource calls do nothing on a nil one, which is what a plain queue has.
type ownedPartition struct {
	all    *partitions
	number int
	source *queueSource
	notes  notes

	mu       sync.Mutex
	epochs   []*engine.Epoch // that of the latest channel, after earlier ones that may have handlers running
	leaving  bool
	overtime bool // its handlers have outlasted Config.Drain since then
}

func newOwnedPartition(ending context.Context, all *partitions, number int) *ownedPartition {
	queue := all.queue.Partition(number)
	p := &ownedPartition{all: all, number: number, source: newQueueSource(ending, all.c, &queue, false)}
	p.source.partition, p.source.mustStay = p, true
	p.notes = notes{source: p.source, queue: all.queue.NotesQueue(number), mu: make(ioMutex, 1)}
	return p
}

func (p *ownedPartition) Start() { p.source.start(p.newReader, func() {}) }

// Stop implements engine.Source. The partition is stopped by its handover.
func (*ownedPartition) Stop(context.Context) error { return nil }

func (p *ownedPartition) newReader(ch *channel) reader {
	m := newManualReader(ch)
	p.notes.readAgain()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.epochs = append(slices.DeleteFunc(p.epochs, (*engine.Epoch).Finished), m.epoch); p.leaving {
		p.hold(m.epoch)
	}
	return m
}

func (p *ownedPartition) hold(e *engine.Epoch) {
	e.Hold(engine.Hold{Reason: p.leavingReason()})
}

func (p *ownedPartition) leavingReason() engine.Reason {
	return engine.Reasonf("handover", "partition %d goes to another member once its running handlers have finished", p.number)
}

// handOver starts nothing more, waits for what is in hand, and only then closes the channel. Until
// that, this Consumer stays the single active one, so the broker gives the next owner nothing.
func (p *ownedPartition) handOver() error {
	p.mu.Lock()
	p.leaving = true
	epochs := slices.Clone(p.epochs)
	for _, e := range epochs {
		p.hold(e)
	}
	p.mu.Unlock()

	c := p.all.c
	limit := time.NewTimer(cmp.Or(c.cfg.Drain, engine.DefaultDrain))
	defer limit.Stop()
	finished := p.awaitHandlers(epochs, limit.C) && p.await(p.source.copies.WhenZero(), limit.C)
	if !finished && c.closing() { // the shutdown has its own limit
		finished = p.awaitHandlers(epochs, nil) && p.await(p.source.copies.WhenZero(), nil)
	}
	p.notes.write(p.all.stopped, epochs)
	if !finished {
		p.interrupt(epochs)
	}
	return p.source.Stop(p.all.stopped)
}

// interrupt ends the handlers' contexts, and waits for them to return. The next owner would run their keys beside them.
func (p *ownedPartition) interrupt(epochs []*engine.Epoch) {
	c := p.all.c
	c.log.Warn("a handover has waited for Config.Drain, so the messages in hand go back to their partition", "partition", p.source.queue.Name)
	for _, e := range epochs {
		e.End()
	}
	if !c.runner.Running() { // a caller of Next may never give a verdict
		return
	}
	if !p.awaitHandlers(epochs, time.After(engine.HaltGrace)) {
		p.mu.Lock()
		p.overtime = true
		p.mu.Unlock()
		c.log.Error("stalled: a partition cannot be handed over", "error", p.overtimeErr())
		p.awaitHandlers(epochs, nil)
	}
}

func (p *ownedPartition) overtimeErr() error {
	return fmt.Errorf("a handler of partition %q ignores the end of its context, and the next owner waits for it to return", p.source.queue.Name)
}

func (p *ownedPartition) awaitHandlers(epochs []*engine.Epoch, limit <-chan time.Time) bool {
	return !slices.ContainsFunc(epochs, func(e *engine.Epoch) bool { return !p.await(e.WhenFinished(), limit) })
}

// await waits for step, and reports false if limit comes first. There is no more
// to wait for once the channel is lost, or the Consumer's drain is over.
func (p *ownedPartition) await(step <-chan struct{}, limit <-chan time.Time) bool {
	select {
	case <-step:
	case <-p.source.done:
	case <-p.all.stopping:
	case <-limit:
		return false
	}
	return true
}

func (p *ownedPartition) Report() engine.Report {
	r := p.source.Report()
	r.Err = p.nameIn(r.Err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaving {
		r.Hint = p.leavingReason()
	}
	if p.overtime {
		r.State, r.Err = health.Stalled, p.overtimeErr()
	} else if p.leaving && r.State == health.Subscribing { // it has closed its channel
		r.State, r.Err = health.Subscribed, nil
	}
	return r
}

// nameIn adds the partition's name to err.
func (p *ownedPartition) nameIn(err error) error {
	if p == nil || err == nil {
		return err
	}
	return fmt.Errorf("partition %q: %w", p.source.queue.Name, err)
}

// checkCount comes before each subscription, which would otherwise declare a partition that a new count has removed.
func (p *ownedPartition) checkCount(s *link.Session) error {
	if p == nil {
		return nil
	}
	return p.all.checkCount(s)
}

// restoreKey gives d the publisher's key as its routing key.
func (p *ownedPartition) restoreKey(d *amqp.Delivery) {
	if p == nil || !header.RestoreKey(d) {
		return
	}
	if right := partition.Of(d.RoutingKey, p.all.queue.Count); right != p.number {
		p.all.c.log.Warn("a message is in the wrong partition, so its key may be out of order; check its producer's hash and count",
			"id", d.MessageId, "partition", p.number, "expected", right)
	}
}

// restoreAttempts lets a message that has come back go on from where the last owner left it.
func (p *ownedPartition) restoreAttempts(t *engine.Task, d *amqp.Delivery) {
	if p != nil && (d.Redelivered || header.ReadCrashes(d).CopyID != "") {
		p.notes.apply(t, d)
	}
}
