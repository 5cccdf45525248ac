package group

import (
	"slices"
	"time"
)

// The kinds of message. A member ignores any other.
const (
	kindHello  = "hello"  // a report to everyone, from a member that knows no leader
	kindReport = "report" // to the leader
	kindPlan   = "plan"   // from the leader, to everyone
	kindBye    = "bye"    // to everyone
)

// everyone is the routing key that all members are bound with. Each is also bound with its ID.
const everyone = "all"

// nobody stands in a plan where a member's index would.
const nobody = -1

// unknown is the backlog of a partition that has not been counted.
const unknown = -1

// maxText is the most bytes of an ID or a name. An ID is a routing key, which can have no more.
const maxText = 255

// A message goes from one member to one or all. Members of different releases
// share a group during a deploy, so its JSON form must stay readable.
type message struct {
	to string // an ID, or everyone

	Kind       string        `json:"kind"`
	From       string        `json:"from"`
	At         time.Duration `json:"at"` // by the sender's own clock; it rises with each message
	Partitions int           `json:"partitions"`
	Report     report        `json:"report,omitzero"`
	Plan       *plan         `json:"plan,omitempty"`
}

// A report is what a member says of itself.
type report struct {
	Name    string      `json:"name"`
	Holds   []int       `json:"holds,omitempty"`   // in order; it includes those that are being given up
	Only    []int       `json:"only,omitzero"`     // in order, the partitions that it can take; nil means all
	Backlog map[int]int `json:"backlog,omitempty"` // by partition
}

func (r *report) holds(p int) bool   { return has(r.Holds, p) }
func (r *report) canTake(p int) bool { return r.Only == nil || has(r.Only, p) }

// sameClaims reports whether r and other would lead to the same plan.
func (r *report) sameClaims(other *report) bool {
	return slices.Equal(r.Holds, other.Holds) && slices.Equal(r.Only, other.Only) && (r.Only == nil) == (other.Only == nil)
}

func has(sorted []int, p int) bool {
	_, found := slices.BinarySearch(sorted, p)
	return found
}

// A plan is the leader's view of the group. It is never changed once it is made.
type plan struct {
	IDs   []string `json:"ids"`
	Names []string `json:"names"`

	// These are by partition. Next and Owner hold indexes of IDs, or nobody.
	Next    []int `json:"next"`  // who should have it
	Owner   []int `json:"owner"` // who has it; Next waits until no other does
	Backlog []int `json:"backlog"`
}

// valid reports whether m can be used as it is, whoever has sent it.
func (m *message) valid() bool {
	outside := func(numbers []int, least, limit int) bool {
		return slices.ContainsFunc(numbers, func(n int) bool { return n < least || n >= limit })
	}
	n, p := m.Partitions, m.Plan
	switch {
	case !isID(m.From) || len(m.Report.Name) > maxText:
		return false
	case outside(m.Report.Holds, 0, n) || outside(m.Report.Only, 0, n) || !slices.IsSorted(m.Report.Holds) || !slices.IsSorted(m.Report.Only):
		return false
	case m.Kind != kindPlan:
		return true
	}
	return p != nil && len(p.Names) == len(p.IDs) && len(p.Next) == n && len(p.Owner) == n && len(p.Backlog) == n &&
		!outside(p.Next, nobody, len(p.IDs)) && !outside(p.Owner, nobody, len(p.IDs)) && distinctIDs(p.IDs)
}

func isID(id string) bool { return id != "" && len(id) <= maxText }

func distinctIDs(ids []string) bool {
	sorted := slices.Sorted(slices.Values(ids))
	return !slices.ContainsFunc(ids, func(id string) bool { return !isID(id) }) && len(slices.Compact(sorted)) == len(ids)
}
