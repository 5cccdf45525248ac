package group

import (
	"maps"
	"slices"
	"time"
)

// peers are the other members as a leader knows them, by ID.
type peers map[string]*peer

type peer struct {
	report
	at        time.Duration // of its latest message, by its own clock
	expiresAt time.Duration
	gone      bool // it has said bye, and is kept so that a late report cannot bring it back
}

// note records a report, unless it is old. It reports whether the plan may change.
func (ps peers) note(msg *message, now time.Duration) (changed bool) {
	old := ps[msg.From]
	if old != nil && msg.At <= old.at {
		return false
	}
	ps[msg.From] = &peer{report: msg.Report, at: msg.At, expiresAt: now + timeout}
	return old == nil || !old.sameClaims(&msg.Report)
}

func (ps peers) noteGone(msg *message, now time.Duration) {
	ps[msg.From] = &peer{at: msg.At, expiresAt: now + timeout, gone: true}
}

// assume adds the members of an earlier plan that have not reported, with what it gave them.
func (ps peers) assume(earlier *plan, until time.Duration, except ...string) {
	for i, id := range earlier.IDs {
		if ps[id] != nil || slices.Contains(except, id) {
			continue
		}
		r := report{Name: earlier.Names[i], Only: []int{}}
		for p := range earlier.Next {
			if earlier.Owner[p] == i {
				r.Holds = append(r.Holds, p)
			}
			if earlier.Next[p] == i {
				r.Only = append(r.Only, p)
			}
		}
		ps[id] = &peer{report: r, expiresAt: until}
	}
}

// expire removes the peers whose time was over at that moment, and reports whether there were any.
func (ps peers) expire(at time.Duration) bool {
	before := len(ps)
	maps.DeleteFunc(ps, func(_ string, p *peer) bool { return p.expiresAt <= at })
	return len(ps) < before
}

// firstExpiry returns the first time after from at which a peer expires, or limit if that is sooner.
func (ps peers) firstExpiry(from, limit time.Duration) time.Duration {
	for _, p := range ps {
		if p.expiresAt > from {
			limit = min(limit, p.expiresAt)
		}
	}
	return limit
}

func (ps peers) anyOlder(than string) bool {
	for id, p := range ps {
		if id < than && !p.gone {
			return true
		}
	}
	return false
}

// makePlan returns the plan that follows last, which may be nil, for the peers and the leader.
func (ps peers) makePlan(last *plan, leader string, self *report, partitions int) *plan {
	reports := map[string]*report{leader: self}
	for id, p := range ps {
		if !p.gone {
			reports[id] = &p.report
		}
	}
	next := &plan{IDs: slices.Sorted(maps.Keys(reports)), Owner: slices.Repeat([]int{nobody}, partitions), Backlog: slices.Repeat([]int{unknown}, partitions)}
	var members []*report
	for _, id := range next.IDs {
		members, next.Names = append(members, reports[id]), append(next.Names, reports[id].Name)
	}
	before := slices.Repeat([]int{nobody}, partitions)
	for p := 0; last != nil && p < partitions; p++ {
		if m := last.Next[p]; m != nobody && reports[last.IDs[m]] != nil {
			before[p], _ = slices.BinarySearch(next.IDs, last.IDs[m])
		}
	}
	next.Next = balance(before, members)
	for m, r := range members {
		for _, p := range r.Holds {
			if owner := next.Owner[p]; owner == nobody || owner == next.Next[p] { // of two that hold it, the one that must give it up
				next.Owner[p] = m
			}
			if backlog, ok := r.Backlog[p]; ok {
				next.Backlog[p] = backlog
			}
		}
	}
	return next
}
