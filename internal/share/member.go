package share

import (
	"cmp"
	"math"
	"slices"
)

// Times are in seconds.
const (
	firstGuess = 0.001 // for how long a handler runs
	minRun     = 1e-6  // so that runs cost something on a coarse clock
	meanOver   = 16    // runs
)

// A Member is one consumer's place in a Pool. Pool.mu guards it.
type Member struct {
	pool   *Pool
	weight float64
	limit  int
	wake   func()

	want, offered, running int // want includes offered
	inLine                 bool

	spent    float64 // on finished runs, divided by weight
	startSum float64 // of the running handlers
	meanRun  float64
	runs     int // in meanRun
}

// cost returns the worker time that m has had, divided by its weight. A handler counts for its
// usual time from the start. Otherwise m would take every worker that becomes free in one moment.
func (m *Member) cost(now float64) float64 {
	return m.spent + max(float64(m.running+m.offered)*m.meanRun, float64(m.running)*now-m.startSum)/m.weight
}

// A Run is one handler's use of a worker.
type Run struct {
	member *Member
	began  float64
}

// Start takes a worker that Ask has offered.
func (m *Member) Start() Run {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	r := Run{m, m.pool.now()}
	m.want, m.offered, m.running, m.startSum = m.want-1, m.offered-1, m.running+1, m.startSum+r.began
	return r
}

// End frees the worker. Call Ask next: only that passes it on, so that m can be among those who want it.
func (r Run) End() {
	m, p := r.member, r.member.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	took := max(p.now()-r.began, minRun)
	if m.running, m.startSum = m.running-1, m.startSum-r.began; m.running == 0 {
		m.startSum = 0 // rounding errors would add up
	}
	m.runs = min(m.runs+1, meanOver)
	m.spent, m.meanRun = m.spent+took/m.weight, m.meanRun+(took-m.meanRun)/float64(m.runs)
	p.free++
}

// Share returns for how many handlers m should prefetch, given what the others want now.
func (m *Member) Share() int {
	return m.shareIf(func(other *Member) int { return other.running + other.want })
}

// LeastShare is Share at a time when all Members want all that they may have.
func (m *Member) LeastShare() int {
	return m.shareIf(func(other *Member) int { return other.limit })
}

func (m *Member) shareIf(demandOf func(*Member) int) int {
	type claim struct {
		member *Member
		demand float64
	}
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	claims, weights, wanted := []claim{{m, float64(m.limit)}}, m.weight, m.limit
	for _, other := range p.members {
		if demand := demandOf(other); other != m && demand > 0 {
			claims, weights, wanted = append(claims, claim{other, float64(demand)}), weights+other.weight, wanted+demand
		}
	}
	// Those that want the least for their weights go first, and leave the rest of their parts to the others.
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.demand/a.member.weight, b.demand/b.member.weight) })
	left, part := float64(p.size), 0.0
	for _, c := range claims {
		if part = min(c.demand, left*c.member.weight/weights); c.member == m {
			break
		}
		left, weights = left-part, weights-c.member.weight
	}
	share := max(int(math.Ceil(part-1e-9)), 1)
	// With no message ready as a handler ends, it would lose its turn whatever its weight.
	if wanted > p.size && m.runs > 0 {
		share++
	}
	return share
}
