package engine

import (
	"time"

	"github.com/ackq/ackq/internal/share"
)

// MaxIsolation is the longest that other messages wait for crash suspects to run
// alone. They then run for at least as long before they wait again.
const MaxIsolation = 5 * time.Second

// shareTime is the last part of MaxIsolation, which is left for Watcher.Share.
const shareTime = time.Second

// Suspicion says how a Task that may crash the process is kept apart from the others.
type Suspicion uint8

// The degrees of suspicion. Most Tasks have none.
const (
	Suspect       Suspicion = iota + 1 // runs alone, if that can be done within MaxIsolation
	RepeatSuspect                      // the same, and never beside another suspect
)

// An isolationGate runs suspects one at a time, and is closed to other messages meanwhile.
type isolationGate struct {
	ready   [RepeatSuspect + 1]int // how many Tasks are Ready, by Suspicion; 0 is unused
	running *Task
	turn    share.Taker // held from just before a suspect starts until it has finished
	alone   bool        // the record of running says that nothing runs beside it

	until      time.Duration // others wait for the suspects until then
	shareUntil time.Duration // and until then for Share, once that is called
	nextAt     time.Duration // when they may next be made to wait
}

// NewIsolation returns the Gate that acts on Task.Suspicion. The gates that share turn run one
// suspect at a time between them. Otherwise one queue's crashes would count against another's suspect.
func NewIsolation(turn *share.Turn) Gate { return &isolationGate{turn: share.Taker{Turn: turn}} }

func (g *isolationGate) readySuspects() int { return g.ready[Suspect] + g.ready[RepeatSuspect] }
func (g *isolationGate) hasSuspects() bool  { return g.running != nil || g.readySuspects() > 0 }

func isSuspect(t *Task) bool { return t.Suspicion != 0 }

func (g *isolationGate) Moved(t *Task, from, to State) {
	if !isSuspect(t) {
		return
	}
	s := t.epoch.s
	if g.turn.Wake == nil {
		g.turn.Wake = s.Wake
	}
	if from == Ready {
		g.ready[t.Suspicion]--
	}
	switch now := s.now(); {
	case to == Ready:
		if g.ready[t.Suspicion]++; now >= g.nextAt {
			g.until, g.nextAt = now+MaxIsolation-shareTime, now+2*MaxIsolation
		}
	case to == Running:
		t.alone = s.active.n == 0 && (s.ready.len == g.readySuspects() || now < g.until)
		g.running, g.alone, g.shareUntil = t, t.alone, 0
		s.more.Broadcast() // idle workers must set the timer, or start other messages
	case g.running == t && !to.handedOut():
		g.running, g.alone, t.alone = nil, false, false
		g.turn.Release()
		if t.Suspicion == Suspect { // a RepeatSuspect stays one, since a later attempt may be what crashes
			t.Suspicion = 0
		}
		s.more.Broadcast()
	}
}

func (g *isolationGate) Admit(r *Request) {
	if startsSuspect := r.N() > 0 && g.hasSuspects() && g.admitBesideSuspects(r); !startsSuspect && g.running == nil {
		g.turn.Release()
	}
}

func (g *isolationGate) admitBesideSuspects(r *Request) (startsSuspect bool) {
	isolating := r.Now() < g.until
	if !isolating {
		g.releaseFirstTimeSuspects(r.s)
	}
	switch {
	case g.readySuspects() > 0 && g.running == nil && (!isolating || r.s.active.n == 0) && g.turn.Take():
		r.Limit(1)
		r.Only(isSuspect)
		return true
	case isolating:
		r.CloseUntil(g.until)
	default:
		if r.Only(func(t *Task) bool { return !isSuspect(t) }); g.alone && r.N() > 0 {
			g.beginShare(r)
			r.CloseUntil(g.shareUntil)
		}
	}
	return false
}

// releaseFirstTimeSuspects lets them run first, beside other messages. One crash is
// too little evidence to keep workers idle any longer.
func (g *isolationGate) releaseFirstTimeSuspects(s *Scheduler) {
	n := s.ready.moveToFront(g.ready[Suspect], func(t *Task) bool { return t.Suspicion == Suspect })
	for t := s.ready.head; n > 0; t, n = t.next, n-1 {
		t.Suspicion = 0
		s.more.Signal()
	}
	g.ready[Suspect] = 0
}

// beginShare records, once, that others will run beside the running suspect. Until
// that is done, their crashes would count as its own.
func (g *isolationGate) beginShare(r *Request) {
	if g.shareUntil != 0 {
		return
	}
	g.shareUntil = r.Now() + shareTime
	go func(s *Scheduler, t *Task) {
		t.Watcher.Share()
		s.mu.Lock()
		defer s.mu.Unlock()
		if g.running == t {
			g.alone = false
			s.more.Broadcast()
		}
	}(r.s, g.running)
}

func (g *isolationGate) Reason(r *Request) Reason {
	switch now := r.Now(); {
	case g.hasSuspects() && now < g.until, g.alone && now < g.shareUntil:
		left := max(g.until+shareTime, g.shareUntil) - now
		return Reasonf("suspect", "a message that may crash the process is run alone; the others wait for at most %v more", left.Round(time.Millisecond))
	case g.running != nil && g.readySuspects() > 0:
		return Reasonf("suspect", "%d messages that were running in several crashes are run one after another", g.readySuspects()+1)
	case g.readySuspects() > 0 && r.WorkerWaits() && !g.turn.Holds():
		return Reasonf("suspect", "%d messages that were running in several crashes wait for such a message of another queue to finish", g.readySuspects())
	}
	return Reason{}
}
