package main

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ackq/ackq/dlx"
)

const (
	// These bound the memory when every error differs.
	maxGroups     = 10_000
	maxGroupError = 2048 // as much as a consumer records
	maxReason     = 64

	maxGroupRows = 50 // in a table
)

type groupKey struct{ reason, error string }

type group struct {
	groupKey
	count       int
	first, last time.Time
}

func (g *group) merge(other group) {
	g.count += other.count
	if !other.first.IsZero() && (g.first.IsZero() || other.first.Before(g.first)) {
		g.first = other.first
	}
	if other.last.After(g.last) {
		g.last = other.last
	}
}

// groups counts letters by reason and error. Each count is exact.
type groups struct {
	known map[groupKey]*group
	other group // letters with a new error after maxGroups was reached
}

func (gs *groups) add(l *dlx.Letter) {
	key := groupKey{truncate(string(l.Reason), maxReason), truncate(l.Error, maxGroupError)}
	g := gs.known[key]
	switch {
	case g != nil:
	case len(gs.known) == maxGroups:
		g = &gs.other
	default:
		if gs.known == nil {
			gs.known = map[groupKey]*group{}
		}
		g = &group{groupKey: key}
		gs.known[key] = g
	}
	g.merge(group{count: 1, first: l.FailedAt, last: l.FailedAt})
}

// largest returns up to n groups, largest first, and the sum of all the rest.
func (gs *groups) largest(n int) (top []*group, rest group) {
	top, rest = slices.SortedFunc(maps.Values(gs.known), func(a, b *group) int {
		return cmp.Or(b.count-a.count, cmp.Compare(a.error, b.error), cmp.Compare(a.reason, b.reason))
	}), gs.other
	n = min(n, len(top))
	for _, g := range top[n:] {
		rest.merge(*g)
	}
	return top[:n], rest
}

type groupLine struct {
	Count  int        `json:"count"`
	Reason string     `json:"reason"`
	Error  string     `json:"error"`
	First  *time.Time `json:"first_failed_at"`
	Last   *time.Time `json:"last_failed_at"`
	Other  bool       `json:"other,omitempty"`
}

func (a *app) printGroups(gs *groups) error {
	n := maxGroupRows
	if a.json {
		n = maxGroups
	}
	top, rest := gs.largest(n)
	if rest.count > 0 {
		top = append(top, &rest)
	}
	rows := [][]string{{"COUNT", "FIRST", "LAST", "REASON", "ERROR"}}
	for _, g := range top {
		switch {
		case a.json:
			if err := a.out.json(groupLine{g.count, g.reason, g.error, jsonTime(g.first), jsonTime(g.last), g == &rest}); err != nil {
				return err
			}
		case g == &rest:
			rows = append(rows, []string{strconv.Itoa(g.count), formatTime(g.first), formatTime(g.last), "-", "(all other errors)"})
		default:
			rows = append(rows, []string{strconv.Itoa(g.count), formatTime(g.first), formatTime(g.last), g.reason, cmp.Or(truncate(g.error, maxErrorCell), "-")})
		}
	}
	if a.json {
		return nil
	}
	return a.out.table(rows)
}
