package consumer

import (
	"context"
	"fmt"
	"slices"
	"sync"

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

	end context.CancelFunc // of source.ending

	mu      sync.Mutex
	epochs  []*engine.Epoch // that of the latest channel, after earlier ones that may have handlers running
	leaving *handover       // nil unless it is being handed over
}

func newOwnedPartition(all *partitions, number int) *ownedPartition {
	queue := all.queue.Partition(number)
	ending, end := context.WithCancel(all.c.runner.Closing())
	p := &ownedPartition{all: all, number: number, source: newQueueSource(ending, all.c, &queue, false), end: end}
	p.source.partition, p.source.mustStay = p, true
	p.notes = notes{source: p.source, queue: all.queue.NotesQueue(number), turns: all.noteTurns, mu: make(ioMutex, 1)}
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
	if p.epochs = append(slices.DeleteFunc(p.epochs, (*engine.Epoch).Finished), m.epoch); p.leaving != nil {
		p.leaving.hold(m.epoch)
	}
	return m
}

func (p *ownedPartition) currentEpochs() []*engine.Epoch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.epochs)
}

func (p *ownedPartition) Report() engine.Report {
	r := p.source.Report()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaving != nil {
		p.leaving.report(&r)
	} else if r.WindowFull && r.State == health.Subscribed {
		if stall := p.epochs[len(p.epochs)-1].Stall(r.Window); stall.Err != nil {
			r.State, r.Err, r.Reason = health.Stalled, stall.Err, stall
		}
	}
	r.Err = p.nameIn(r.Err)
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

// A consumer learns that it is the active one only from a delivery, and only then may it take what waits in
// the suspects queue. So if the partition is empty, it publishes a probe there, which the active one drops.

// sendProbe asks for a delivery.
func (p *ownedPartition) sendProbe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, link.SlowCallTimeout)
	defer cancel()
	return p.source.copier.SendOwn(ctx, p.source.queue.Name, header.Probe())
}

// isProbe also marks a probe as redelivered, since it stands for messages that have come back.
func (p *ownedPartition) isProbe(d *amqp.Delivery) bool {
	probe := p != nil && header.IsProbe(d)
	d.Redelivered = d.Redelivered || probe
	return probe
}
