package queues

import (
	"context"
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// The values of Part.Kind.
const (
	kindQueue     = "queue"
	kindPartition = "partition"
	kindRetries   = "retries"
	kindScheduled = "scheduled"
	kindExit      = "delay exit"
	kindSuspects  = "suspects"
	kindHandover  = "handover notes"
	kindDead      = "dead letters"
	kindOriginals = "originals"
	kindChanges   = "operation notes"
	kindExchange  = "exchange"
	kindPause     = "pause"

	// These only show that a worker runs.
	kindMembers = "members"
	kindLock    = "lock"
)

// holdsMessages reports whether a part of this kind can hold a user's messages.
func holdsMessages(kind string) bool {
	return slices.Contains([]string{kindQueue, kindPartition, kindRetries, kindExit, kindSuspects, kindDead, kindOriginals}, kind)
}

// holds says in words what p holds.
func holds(p Part) string {
	switch {
	case p.Kind == kindRetries && p.Messages == 1:
		return "1 retry"
	case p.Kind == kindRetries:
		return fmt.Sprintf("%d retries", p.Messages)
	case p.Kind == kindScheduled:
		return display.Plural(p.Messages, "scheduled message")
	case p.Kind == kindSuspects:
		return display.Plural(p.Messages, "crash suspect")
	case p.Kind == kindDead:
		return display.Plural(p.Messages, "dead letter")
	case p.Kind == kindOriginals:
		return display.Plural(p.Messages, "original") + " of edited dead letters"
	}
	return display.Plural(p.Messages, "message")
}

// possibleParts returns every name that ackq can have declared for the target. See docs/formats.md.
func (r *retirement) possibleParts(ctx context.Context) (parts []Part) {
	add := func(kind string, names ...string) {
		for _, name := range names {
			if len(name) <= field.MaxName {
				parts = append(parts, Part{Name: name, Kind: kind})
			}
		}
	}
	for i, queue := range r.workQueues() {
		if queue == r.name {
			add(kindQueue, queue)
		} else {
			add(kindPartition, queue)
			add(kindHandover, partition.Layout{Name: r.name}.NotesQueue(i).Name)
		}
		for _, name := range topology.DelayQueues(queue) {
			add(kindRetries, name)
		}
		add(kindExit, delay.QueueExit(queue).Name)
		add(kindSuspects, suspectsQueue(queue))
	}
	if !r.otherStays {
		if !r.keepDead {
			add(kindDead, topology.DeadQueue(r.name))
			add(kindChanges, changesQueue(topology.DeadQueue(r.name)))
		}
		if originals := topology.OriginalsQueue(r.name).Name; !r.originalsAreAnothers(ctx) {
			add(kindOriginals, originals)
			add(kindChanges, changesQueue(originals))
		}
		add(kindExchange, topology.DeadExchange(r.name))
		add(kindPause, topology.ControlOf(r.name).Paused)
	}
	if r.kind != plainQueue { // beside a plain queue, such an exchange is the user's own
		add(kindMembers, r.name+".members")
	}
	if r.kind == partitionedQueue {
		marker, count := partition.Layout{Name: r.name, Count: r.partitions}.Markers()
		add(kindExchange, r.name, marker, count)
	}
	for _, name := range r.groupNames() {
		add(kindExchange, name+".started")
		add(kindLock, name+".lock")
	}
	return parts
}

func changesQueue(deadQueue string) string {
	q, _ := topology.ChangesQueue(deadQueue)
	return q.Name
}

// originalsAreAnothers reports whether Q.originals.dlq is the dead-letter queue of a queue named Q.originals.
func (r *retirement) originalsAreAnothers(ctx context.Context) bool {
	return r.count(ctx, &Part{Name: topology.DeadExchange(r.name + ".originals"), Kind: kindExchange}) == nil
}

// groupNames returns PARTITION@GROUP for each partition of a stream, or nothing for a queue.
func (t target) groupNames() (names []string) {
	if t.kind != streamGroup {
		return nil
	} else if t.partitions == 0 {
		return []string{t.name}
	}
	stream, group, _ := splitGroup(t.name)
	for _, name := range (partition.Layout{Name: stream, Count: t.partitions}).QueueNames() {
		names = append(names, name+"@"+group)
	}
	return names
}
