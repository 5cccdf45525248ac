package combination_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/publisher"
)

const (
	notesSuffix          = ".handover"
	leastPartitionWindow = 32 // by default

	// balanceWithin allows for the longest pause before a reconnect.
	balanceWithin = time.Minute
)

// workQueues returns the queue of a plan, or its partitions.
func (p *plan) workQueues() []string {
	if !isPartitioned(p) {
		return []string{source}
	}
	return partition.Layout{Name: source, Count: p.cfg.Partitions}.QueueNames()
}

// routeOf returns m's queue, and the exchange and key that a handler sees.
func (p *plan) routeOf(m *message) (queue, exchange, key string) {
	if !isPartitioned(p) {
		return source, "", source
	}
	return p.workQueues()[partition.Of(m.key, p.cfg.Partitions)], source, m.key
}

// isBookkeeping reports that a queue is for what members tell each other.
func isBookkeeping(queue string) bool {
	return strings.HasSuffix(queue, notesSuffix) || strings.Contains(queue, ".member.") || strings.Contains(queue, ".ackq.inbox.")
}

// partitionProducer leaves only suspects to the plain client.
func (w *world) partitionProducer(conn *broker.Conn, plain func(*message) error) func(*message) error {
	ctx := context.Background()
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: source, Partitions: w.cfg.Partitions})
	w.must(err)
	return func(m *message) error {
		if m.suspect {
			return plain(m)
		}
		return pub.Publish(ctx, m.key, envelope.Message{ID: m.id, CorrelationID: m.key})
	}
}

// mustAwait is part of rule 2. A member that lives on, with its channel, keeps
// a partition until its handlers have returned, even those that ignore their contexts.
func (w *world) mustAwait(r *run) bool {
	return isPartitioned(w.plan) && isRun(w.plan) && !r.stopping && !r.process.link.wasCut.Load() && !w.drawn["ack-timeout"]
}

// checkBalance is rule 5: once the faults and the work are over, each partition has
// one owner, and the members' counts differ by at most one.
func (w *world) checkBalance() {
	if !isPartitioned(w.plan) || w.stopAfter > 0 || w.history.failed() {
		return
	}
	began := time.Now()
	w.watch(func() bool {
		problem := w.imbalance()
		if problem != "" && time.Since(began) > balanceWithin {
			w.history.failf("rule 5: %s: %s", problem, w.describeAll())
		}
		return problem == "" || w.history.failed()
	})
}

// imbalance says what is wrong with the members' shares, or returns "".
func (w *world) imbalance() string {
	owners, shares := make([]int, w.cfg.Partitions), make([]int, len(w.members))
	for i, m := range w.members {
		c := m.process().consumer()
		if c == nil {
			return m.process().name + " has not started"
		}
		group := c.Status().Group
		if group == nil || len(group.Members) != len(w.members) {
			return fmt.Sprintf("%s sees the group as %+v", m.process().name, group)
		}
		for _, p := range group.Partitions {
			if p.Mine {
				owners[p.Number]++
				shares[i]++
			}
		}
	}
	if slices.Min(owners) != 1 || slices.Max(owners) != 1 || slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Sprintf("the partitions have %v owners, and the members have %v partitions", owners, shares)
	}
	return ""
}
