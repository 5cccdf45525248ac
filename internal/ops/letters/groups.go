package letters

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
)

const (
	// MaxGroups bounds the memory when every error differs.
	MaxGroups = 10_000

	maxExample = 2048 // as much as a consumer records

	// otherID is the ID of the letters whose cause was first seen after MaxGroups others.
	otherID = "other"
)

// A Group is the letters of one Cause.
type Group struct {
	Cause
	ID          string
	Example     string // the error of its first letter
	Varies      bool   // its letters do not all have that error
	Count       int
	First, Last time.Time // when they failed; zero if none says
}

// Other reports whether the Group sums up many causes.
func (g *Group) Other() bool { return g.ID == otherID }

func (g *Group) add(count int, first, last time.Time) {
	g.Count += count
	if !first.IsZero() && (g.First.IsZero() || first.Before(g.First)) {
		g.First = first
	}
	if last.After(g.Last) {
		g.Last = last
	}
}

// Groups counts letters by Cause. The zero value is empty.
type Groups struct {
	all     []Group
	numbers map[Cause]int // in all
}

// Add counts l, and returns the number of its Group.
func (gs *Groups) Add(l *dlx.Letter) int {
	cause, example := CauseOf(l), display.Truncate(l.Error, maxExample)
	n, known := gs.numbers[cause]
	switch {
	case known:
	case len(gs.all) < MaxGroups:
		if gs.numbers == nil {
			gs.numbers = map[Cause]int{}
		}
		n = len(gs.all)
		gs.all, gs.numbers[cause] = append(gs.all, Group{Cause: cause, ID: cause.ID(), Example: strings.Clone(example)}), n
	case len(gs.all) == MaxGroups:
		gs.all = append(gs.all, Group{ID: otherID})
		fallthrough
	default:
		n = MaxGroups
	}
	g := &gs.all[n]
	g.add(1, l.FailedAt, l.FailedAt)
	g.Varies = g.Varies || example != g.Example
	return n
}

// Largest returns up to n groups, largest first, and then one with the sum of any others.
func (gs *Groups) Largest(n int) []Group {
	top := slices.DeleteFunc(slices.Clone(gs.all), func(g Group) bool { return g.Count == 0 })
	rest := Group{ID: otherID}
	if i := len(top) - 1; i >= 0 && top[i].Other() {
		top, rest = top[:i], top[i]
	}
	slices.SortFunc(top, func(a, b Group) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Reason, b.Reason))
	})
	n = min(n, len(top))
	for _, g := range top[n:] {
		rest.add(g.Count, g.First, g.Last)
	}
	if rest.Count > 0 {
		return append(top[:n], rest)
	}
	return top[:n]
}

// emptied returns the same groups with no letters counted.
func (gs *Groups) emptied() *Groups {
	all := slices.Clone(gs.all)
	for i := range all {
		all[i].Count, all[i].First, all[i].Last = 0, time.Time{}, time.Time{}
	}
	return &Groups{all: all}
}
