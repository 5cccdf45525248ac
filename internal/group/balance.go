package group

import "slices"

// balance returns which member should have each partition, given who should have had it so
// far. Both are indexes of members, or nobody. It is a pure function.
//
// It moves as few partitions as it can. Among members that can take any, the counts then differ by at most one.
func balance(before []int, members []*report) []int {
	b := balancer{next: slices.Clone(before), members: members, load: make([]int, len(members))}
	for p, m := range b.next {
		if m == nobody || !members[m].canTake(p) {
			m = slices.IndexFunc(members, func(r *report) bool { return r.holds(p) && r.canTake(p) })
		}
		b.next[p] = nobody
		b.give(p, m)
	}
	for p, m := range b.next {
		if m == nobody {
			b.give(p, b.leastLoaded(p))
		}
	}
	for b.moveOne() {
	}
	return b.next
}

type balancer struct {
	next    []int
	members []*report
	load    []int // by member
}

func (b *balancer) give(p, to int) {
	if from := b.next[p]; from != nobody {
		b.load[from]--
	}
	if b.next[p] = to; to != nobody {
		b.load[to]++
	}
}

// leastLoaded returns the member with the fewest partitions that can take p, or nobody.
func (b *balancer) leastLoaded(p int) int {
	best := nobody
	for m, r := range b.members {
		if (best == nobody || b.load[m] < b.load[best]) && r.canTake(p) {
			best = m
		}
	}
	return best
}

// moveOne gives a partition to the least loaded member that can take one from a member
// with at least two more. It reports whether there was such a move.
func (b *balancer) moveOne() bool {
	byLoad := make([]int, len(b.members))
	for m := range byLoad {
		byLoad[m] = m
	}
	slices.SortStableFunc(byLoad, func(x, y int) int { return b.load[x] - b.load[y] })
	for _, to := range byLoad {
		if b.load[byLoad[len(byLoad)-1]]-b.load[to] < 2 {
			break
		} else if p, ok := b.bestFor(to); ok {
			b.give(p, to)
			return true
		}
	}
	return false
}

// bestFor returns a partition of the most loaded member that has one for member to. It
// prefers one that needs no handover: to holds it already, or the other does not yet.
func (b *balancer) bestFor(to int) (best int, found bool) {
	bestScore := 0
	for p, from := range b.next {
		if from == nobody || b.load[from]-b.load[to] < 2 || !b.members[to].canTake(p) {
			continue
		}
		score := 4 * b.load[from]
		if b.members[to].holds(p) {
			score += 2
		}
		if !b.members[from].holds(p) {
			score++
		}
		if score >= bestScore {
			best, bestScore, found = p, score, true
		}
	}
	return best, found
}
