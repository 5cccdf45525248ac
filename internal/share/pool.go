// Package share decides which of several consumers may start a handler next. It knows no messages.
package share

import (
	"slices"
	"sync"
	"time"
)

// maxLevel is where all costs are lowered together, so that a short run still shows in them.
const maxLevel = 1e6

// A Pool has a number of workers, and offers each free one to the waiting Member that has had
// the least worker time for its weight. It is the underlying type of pool.Pool.
type Pool struct {
	size int
	born time.Time

	mu      sync.Mutex
	free    int
	members []*Member
	line    []*Member // those that want more than they have been offered, longest wait first

	// level is the cost of the Member that was served last. One that joins the line
	// starts no lower, so it saves nothing up while it is idle, and the others owe it nothing.
	level float64
}

// New returns a Pool of size workers.
func New(size int) *Pool { return &Pool{size: size, free: size, born: time.Now()} }

// Size returns the number of workers. It is a function, so that pool.Pool does not have it.
func Size(p *Pool) int { return p.size }

// now returns the seconds since New.
func (p *Pool) now() float64 { return time.Since(p.born).Seconds() }

// Join adds a Member that runs at most limit handlers. wake is called on a new goroutine for
// each worker that it is offered later. The Member must then call Ask again.
func (p *Pool) Join(weight, limit int, wake func()) *Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := &Member{pool: p, weight: float64(weight), limit: limit, wake: wake, meanRun: firstGuess}
	p.members = append(p.members, m)
	return m
}

// Leave removes m from the Pool. Its handlers keep their workers until End.
func (m *Member) Leave() {
	m.Ask(0)
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members = slices.DeleteFunc(p.members, func(other *Member) bool { return other == m })
}

// Ask says that m could start want more handlers now, and returns how many of them it may. It
// waits in line for the rest. Offered workers are kept for m until Start, or an Ask for fewer.
func (m *Member) Ask(want int) (offered int) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	m.want = min(want, m.limit-m.running)
	if m.offered > m.want {
		m.offered, p.free = m.want, p.free+m.offered-m.want
	}
	if waits := m.want > m.offered; waits && !m.inLine {
		p.enterLine(m)
	} else if !waits && m.inLine {
		p.leaveLine(m)
	}
	p.offerFree(m)
	return m.offered
}

func (p *Pool) enterLine(m *Member) {
	now := p.now()
	if len(p.line) == 0 && p.free == 0 { // jobs have run on since the last offer, and nobody has waited for them
		for _, other := range p.members {
			p.level = max(p.level, other.cost(now)-other.meanRun/other.weight)
		}
	}
	if p.level > maxLevel {
		for _, other := range p.members {
			other.spent -= p.level
		}
		p.level = 0
	}
	floor := p.level
	if len(p.line) > 0 { // a cost falls when jobs end early, and m must not wait for that to be made up
		_, least := p.cheapest(now)
		floor = min(floor, least)
	}
	m.spent += max(floor-m.cost(now), 0)
	p.line, m.inLine = append(p.line, m), true
}

func (p *Pool) leaveLine(m *Member) {
	p.line, m.inLine = slices.DeleteFunc(p.line, func(other *Member) bool { return other == m }), false
}

// offerFree offers the free workers to the line. caller needs no wake.
func (p *Pool) offerFree(caller *Member) {
	for ; p.free > 0 && len(p.line) > 0; p.free-- {
		next, least := p.cheapest(p.now())
		p.level = max(p.level, least)
		if next.offered++; next.offered == next.want {
			p.leaveLine(next)
		}
		if next != caller {
			go next.wake() // it takes a lock that comes before this one
		}
	}
}

// cheapest returns the first Member in line with the lowest cost. The line must not be empty.
func (p *Pool) cheapest(now float64) (next *Member, least float64) {
	next, least = p.line[0], p.line[0].cost(now)
	for _, m := range p.line[1:] {
		if cost := m.cost(now); cost < least {
			next, least = m, cost
		}
	}
	return next, least
}
