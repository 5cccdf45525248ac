package dispatch

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// lines has an entry for each Limiter that someone waits at. It is shared because
// the Limiter is all that its users have in common. Lock it after a Dispatcher.
var lines = struct {
	sync.Mutex
	at map[*rate.Limiter]*line
}{at: map[*rate.Limiter]*line{}}

// A line gives Dispatchers turns at a Limiter. Only one turn is reserved at a
// time, so however many wait, pause or close, they run up no debt and hoard no tokens.
type line struct {
	places []place
	tokens tokens
}

type place struct {
	d    *Dispatcher
	away bool // others may pass it
}

func (l *line) index(d *Dispatcher) int {
	return slices.IndexFunc(l.places, func(p place) bool { return p.d == d })
}

// first returns whose turn it is, or nil.
func (l *line) first() *Dispatcher {
	if i := slices.IndexFunc(l.places, func(p place) bool { return !p.away }); i >= 0 {
		return l.places[i].d
	}
	return nil
}

// passOn wakes whoever is first, if it was not before.
func (l *line) passOn(before *Dispatcher) {
	if next := l.first(); next != nil && next != before {
		go next.wakeAll() // its lock cannot be taken under this one
	}
}

// spend takes n tokens and returns 0, or keeps a place in line and returns how
// long to wait before asking again.
func (d *Dispatcher) spend(n int) time.Duration {
	limiter := d.cfg.Limiter
	if limiter.Limit() == rate.Inf {
		return 0
	}
	lines.Lock()
	defer lines.Unlock()
	l, now := lines.at[limiter], time.Now()
	if l == nil {
		if limiter.AllowN(now, n) {
			return 0
		}
		l = new(line)
		lines.at[limiter] = l
	}
	if d.inLine {
		l.places[l.index(d)].away = false
	} else {
		l.places, d.inLine = append(l.places, place{d: d}), true
	}
	wait := maxLimiterWait
	if l.first() == d {
		wait = l.tokens.spend(limiter, n, now)
	}
	d.refused = wait > 0
	return wait
}

// keepPlace ends each look for work. A place is kept only if that look found no
// tokens: one that has had its turn, or waits for anything else, would block the line.
func (d *Dispatcher) keepPlace() {
	if !d.refused {
		d.leaveLine()
	}
	d.refused = false
}

func (d *Dispatcher) leaveLine() {
	if !d.inLine {
		return
	}
	lines.Lock()
	defer lines.Unlock()
	l := lines.at[d.cfg.Limiter]
	before, i := l.first(), l.index(d)
	if l.places, d.inLine = slices.Delete(l.places, i, i+1), false; len(l.places) == 0 {
		l.tokens.refund(time.Now())
		delete(lines.at, d.cfg.Limiter)
	}
	l.passOn(before)
}

// stepAside lets others pass until d asks again. A caller of Next who gives up may
// be back at once, and would never reach the front if that cost it its place.
func (d *Dispatcher) stepAside() {
	if !d.inLine {
		return
	}
	lines.Lock()
	defer lines.Unlock()
	l := lines.at[d.cfg.Limiter]
	before := l.first()
	l.places[l.index(d)].away = true
	l.passOn(before)
}
