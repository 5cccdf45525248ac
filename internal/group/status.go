package group

import (
	"fmt"
	"slices"

	"github.com/ackq/ackq/health"
)

// A Status is what a member knows of its group.
type Status struct {
	health.Group

	// Placed says that it knows its share, which may be nothing.
	Placed bool

	// Owned counts the calls of Config.Own that are under way.
	Owned int

	// Err is why it cannot reach the others, and so asks for every partition. It is nil if it can.
	Err error
}

// Status returns the latest plan, with what this member knows better.
func (g *Group) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.member
	s := Status{Group: m.plan.describe(g.cfg.Partitions), Placed: m.plan != nil || m.alone, Owned: len(g.owned)}
	if m.alone {
		s.Err = fmt.Errorf("it cannot reach the other members, so partitions are not balanced: %w", g.transport.failure())
	}
	for p := range s.Partitions {
		part := &s.Partitions[p]
		// One that is alone only stands by for what the last plan gave to others.
		if part.Mine = g.owned[p] != nil && (!m.alone || part.Owner == "" || part.Owner == m.self.Name); part.Mine {
			part.Owner = m.self.Name
			if backlog, ok := g.backlog[p]; ok {
				part.Backlog = backlog
			}
		} else if part.Owner == m.self.Name {
			part.Owner, part.Backlog = "", unknown
		}
	}
	return s
}

// describe returns the plan as users see it. It may be nil.
func (pl *plan) describe(partitions int) health.Group {
	d := health.Group{Members: []string{}, Partitions: make([]health.Partition, partitions)}
	if pl != nil {
		d.Members = slices.Clone(pl.Names)
	}
	for p := range d.Partitions {
		if d.Partitions[p] = (health.Partition{Number: p, Backlog: unknown}); pl != nil && pl.Owner[p] != nobody {
			d.Partitions[p].Owner, d.Partitions[p].Backlog = pl.Names[pl.Owner[p]], pl.Backlog[p]
		}
	}
	return d
}
