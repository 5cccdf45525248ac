package group

import (
	"container/heap"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var seeds = flag.Int("seeds", 1, "how many simulations to run with 200 members")

// A world runs members in virtual time, over a network that loses and delays messages.
type world struct {
	t          *testing.T
	random     *rand.Rand
	partitions int
	now        time.Duration
	events     events
	procs      map[string]*proc
	live       []*proc // in the order of their starts, so that a seed gives one result
	started    int

	loss     float64
	maxDelay time.Duration
	cut      func(from, to *proc) bool // may be nil

	delivered, moves int
}

// A proc is what Group is around a member.
type proc struct {
	*member
	born     time.Duration
	holds    map[int]bool // true while it is being given up
	only     []int
	leaving  bool
	dead     bool
	timerSet time.Duration
}

type event struct {
	at  time.Duration
	run func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(t *testing.T, seed uint64, partitions int) *world {
	return &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), partitions: partitions, procs: map[string]*proc{}, maxDelay: 5 * time.Millisecond}
}

func (w *world) after(d time.Duration, run func()) { heap.Push(&w.events, event{w.now + d, run}) }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) run(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.run()
	}
	w.now = end
}

// start adds a member. IDs follow the time only roughly, as with clocks that differ.
func (w *world) start() *proc {
	w.started++
	id := fmt.Sprintf("%06d-%d", w.started+w.random.IntN(4), w.started)
	p := &proc{member: newMember(id, id, w.partitions, 0), born: w.now, holds: map[int]bool{}}
	w.procs[id], w.live = p, append(w.live, p)
	w.step(p, true)
	return p
}

func (w *world) kill(p *proc) {
	p.dead, w.live = true, slices.DeleteFunc(w.live, func(other *proc) bool { return other == p })
}

func (w *world) leave(p *proc) {
	p.leaving, p.only = true, []int{}
	w.step(p, true)
}

func (w *world) step(p *proc, changed bool) {
	if p.dead {
		return
	}
	update := func() { p.update(report{Name: p.id, Holds: slices.Sorted(maps.Keys(p.holds)), Only: p.only}) }
	now := w.now - p.born
	if changed {
		update()
	}
	role := p.role
	msg := p.tick(now)
	if msg != nil {
		w.send(p, msg)
	}
	if (changed || msg != nil || role == joining && p.alone) && w.applyWanted(p) {
		update()
	}
	if p.leaving && len(p.holds) == 0 {
		w.send(p, p.bye(now))
		w.kill(p)
	} else if at := p.born + p.wakeAt(); at != p.timerSet {
		if p.timerSet = at; at <= w.now && msg != nil {
			w.t.Fatalf("%s would spin", p.id)
		}
		w.after(max(at-w.now, 0), func() {
			if p.timerSet == at {
				p.timerSet = 0
				w.step(p, false)
			}
		})
	}
}

func (w *world) applyWanted(p *proc) (gained bool) {
	for i, wanted := range p.wanted {
		if !wanted && len(p.holds) == 0 {
			continue
		}
		switch going, held := p.holds[i]; {
		case wanted && !held:
			p.holds[i], gained = false, true
			w.moves++
		case !wanted && held && !going:
			p.holds[i] = true
			w.after(w.upTo(300*time.Millisecond), func() { delete(p.holds, i); w.step(p, true) })
		}
	}
	return gained
}

func (w *world) send(from *proc, msg *message) {
	if !msg.valid() {
		w.t.Fatalf("%s sent a message that others would refuse: %+v", from.id, msg)
	}
	to := w.live
	if msg.to != everyone {
		to = []*proc{w.procs[msg.to]}
	}
	for _, p := range to {
		if w.random.Float64() < w.loss || w.cut != nil && w.cut(from, p) {
			continue
		}
		w.after(w.upTo(w.maxDelay), func() {
			if !p.dead {
				w.delivered++
				before := p.plan
				p.receive(msg, w.now-p.born)
				w.step(p, p.plan != before)
			}
		})
	}
}

// fault says what is wrong with the assignment, or returns "".
func (w *world) fault() string {
	owners, least, most, leaders := make([]int, w.partitions), w.partitions, 0, 0
	for _, p := range w.live {
		for i, going := range p.holds {
			if owners[i]++; going {
				return "a handover is under way"
			}
		}
		if p.role == leading {
			leaders++
		}
		least, most = min(least, len(p.holds)), max(most, len(p.holds))
	}
	if i := slices.IndexFunc(owners, func(n int) bool { return n != 1 }); i >= 0 {
		return fmt.Sprintf("partition %d has %d owners", i, owners[i])
	} else if most-least > 1 {
		return fmt.Sprintf("members have %d to %d partitions", least, most)
	} else if leaders != 1 {
		return fmt.Sprintf("%d members lead", leaders)
	}
	return ""
}

// settles checks that the assignment is right within limit, and that nothing moves after that.
func (w *world) settles(when string, limit time.Duration) (moves int) {
	w.t.Helper()
	before := w.moves
	if w.run(limit); w.fault() != "" {
		w.t.Fatalf("%v after %s, %s", limit, when, w.fault())
	}
	settled := w.moves
	if w.run(2 * timeout); w.fault() != "" || w.moves != settled {
		w.t.Fatalf("after %s, %d more partitions moved, and: %q", when, w.moves-settled, w.fault())
	}
	return settled - before
}

func (w *world) pick() *proc { return w.live[w.random.IntN(len(w.live))] }

func (w *world) leader() *proc {
	return w.live[max(slices.IndexFunc(w.live, func(p *proc) bool { return p.role == leading }), 0)]
}

// chaos runs for a while with members that come and go, and a network that fails in several ways.
func (w *world) chaos(members int) {
	w.loss, w.maxDelay = w.random.Float64()/2, w.upTo(4*time.Second)+1
	for range 12 {
		switch some := 1 + w.random.IntN(members/10+1); w.random.IntN(6) {
		case 0:
			w.kill(w.leader())
		case 1:
			for ; some > 0 && len(w.live) > 1; some-- {
				w.kill(w.pick())
			}
		case 2:
			for ; some > 0 && len(w.live) > 1; some-- {
				w.leave(w.pick())
			}
		case 3: // two halves that do not hear each other
			w.cut = func(from, to *proc) bool { return from.id[len(from.id)-1]%2 != to.id[len(to.id)-1]%2 }
		case 4: // one that is heard, and hears nothing
			deaf := w.leader()
			w.cut = func(_, to *proc) bool { return to == deaf }
		case 5:
			w.cut = nil
		}
		for w.run(w.upTo(2 * time.Second)); len(w.live) < members; {
			w.start()
		}
	}
	late := w.maxDelay
	w.loss, w.maxDelay, w.cut = 0, 5*time.Millisecond, nil
	w.run(late) // until the last late message has arrived
}

func TestTheAssignmentAlwaysConverges(t *testing.T) {
	for _, size := range []struct{ members, partitions, seeds int }{{2, 1, 100}, {5, 12, 100}, {20, 12, 10}, {200, 1024, *seeds}} {
		for seed := range uint64(size.seeds) {
			t.Run(fmt.Sprintf("%d members %d partitions seed %d", size.members, size.partitions, seed), func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, seed, size.partitions)
				for range size.members {
					w.after(w.upTo(2*time.Second), func() { w.start() })
				}
				w.settles("the start", 5*time.Second)
				w.chaos(size.members)
				w.settles("the faults", 8*time.Second)
			})
		}
	}
}

func TestAsFewPartitionsMoveAsCan(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorld(t, seed, 12)
		expect := func(when string, limit time.Duration, want int) {
			t.Helper()
			if moves := w.settles(when, limit); moves != want {
				t.Fatalf("seed %d: after %s, %d partitions moved, not %d", seed, when, moves, want)
			}
		}
		for n := 1; n <= 14; n++ {
			w.start()
			expect(fmt.Sprint("member ", n, " has joined"), time.Second, 12/n)
		}
		for len(w.live) > 1 {
			p := []*proc{w.leader(), w.pick()}[w.random.IntN(2)]
			if held := len(p.holds); w.random.IntN(2) == 0 {
				w.leave(p)
				expect("a member has left", time.Second, held)
			} else {
				w.kill(p)
				expect("a death", 3*time.Second, held)
			}
		}
	}
}

func TestSeveralDeathsWithTheLeadersAreNoticedTogether(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorld(t, seed, 12)
		for range 5 {
			w.start()
		}
		w.settles("the start", 2*time.Second)
		w.run(w.upTo(beat))
		w.kill(w.leader())
		w.kill(w.pick())
		w.kill(w.pick())
		w.settles("three deaths", 4*time.Second)
	}
}

// During a memory alarm nobody can publish. The partitions of a member that dies then must still be drained.
func TestMembersThatHearNothingAskForEverythingAndThenKeepTheirOwn(t *testing.T) {
	w := newWorld(t, 1, 12)
	for range 3 {
		w.start()
	}
	w.settles("the start", 2*time.Second)
	before := map[*proc][]int{}
	for _, p := range w.live {
		before[p] = p.self.Holds
	}
	w.cut = func(_, _ *proc) bool { return true }
	w.run(timeout + aloneAfter)
	for _, p := range w.live {
		if len(p.holds) != 12 {
			t.Fatalf("%s asks for %d partitions", p.id, len(p.holds))
		}
	}
	w.cut = nil
	w.settles("the alarm", 3*time.Second)
	for _, p := range w.live {
		if !slices.Equal(p.self.Holds, before[p]) {
			t.Errorf("%s had %v, and now has %v", p.id, before[p], p.self.Holds)
		}
	}
}

func TestAnIdleGroupDeliversTwoMessagesASecondForEachMember(t *testing.T) {
	w := newWorld(t, 1, 12)
	for range 20 {
		w.start()
	}
	w.settles("the start", 2*time.Second)
	w.delivered = 0
	if w.run(100 * time.Second); w.delivered < 3800 || w.delivered > 4000 {
		t.Errorf("%d deliveries in 100 s", w.delivered)
	}
}

func TestAMemberGetsOnlyWhatItCanTake(t *testing.T) {
	w := newWorld(t, 1, 6)
	limited, other := w.start(), w.start()
	limited.only = []int{0, 1}
	w.step(limited, true)
	if w.run(2 * time.Second); !slices.Equal(limited.self.Holds, []int{0, 1}) || !slices.Equal(other.self.Holds, []int{2, 3, 4, 5}) {
		t.Errorf("they have %v and %v", limited.self.Holds, other.self.Holds)
	}
}
