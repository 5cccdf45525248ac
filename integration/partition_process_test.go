package integration_test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
)

var (
	exactTimes      = flag.Bool("exact-times", false, "hold partitioned queues to their stated times; for a machine with nothing else to do")
	backlogRestarts = flag.Int("backlog-restarts", 6, "how many restarts TestPartitionsKeepOrderWithADeepBacklog makes")
)

const (
	balanceWithin = 5 * time.Second
	keyWaitsUpTo  = 2 * time.Second
)

// checkTime holds took to its stated limit with -exact-times. Otherwise it only shows that nothing hangs.
func (f *fleet) checkTime(what string, took, limit time.Duration) {
	f.t.Helper()
	if !*exactTimes {
		limit = rig.Timeout / 2
	}
	if took > limit {
		f.t.Errorf("%s took %v, and the limit is %v", what, took, limit)
	}
}

// fleetOwners has a member for each partition.
type fleetOwners [fleetPartitions]*fleetMember

// balanced returns the owners, if the members agree on them and their counts differ by at most one.
func (f *fleet) balanced() (owners fleetOwners, ok bool) {
	pids := make([]int, fleetPartitions)
	for _, m := range f.alive {
		n, least := len(m.view.Mine), fleetPartitions/len(f.alive)
		if n < least || n > least+1 || len(m.view.Members) != len(f.alive) {
			return owners, false
		}
		for _, p := range m.view.Mine {
			if owners[p] != nil {
				return owners, false
			}
			owners[p], pids[p] = m, m.pid()
		}
	}
	return owners, !slices.Contains(pids, 0) && !slices.ContainsFunc(f.alive, func(m *fleetMember) bool { return !slices.Equal(m.view.Owners, pids) })
}

func (f *fleet) awaitBalance() (owners fleetOwners) {
	f.t.Helper()
	f.until(fmt.Sprint(len(f.alive), " members are balanced"), func() (ok bool) { owners, ok = f.balanced(); return ok })
	return owners
}

// A fleetMove is what has happened since a change of members.
type fleetMove struct {
	handlers       fleetOwners // who last started a message of each partition
	handlersMoved  int         // how often that has changed
	claims         int         // how often a member's Status has gained a partition
	handled, known time.Time   // the last change of a handler, and of a Status
	missed         bool        // a member that was there all along has been left out of a Status
}

// movesSince reads the events from an index on, at which the partitions had those owners.
func (f *fleet) movesSince(from int, before fleetOwners) fleetMove {
	move, mine := fleetMove{handlers: before}, map[*fleetMember][]int{}
	for p, m := range before {
		mine[m] = append(mine[m], p)
	}
	for _, e := range f.events[from:] {
		switch m := f.members[e.Member]; {
		case e.What == "start" && move.handlers[partitionOf(e.Key)] != m:
			move.handlers[partitionOf(e.Key)], move.handled = m, e.At
			move.handlersMoved++
		case e.What == "status":
			move.claims += len(slices.DeleteFunc(slices.Clone(e.View.Mine), func(p int) bool { return slices.Contains(mine[m], p) }))
			mine[m], move.known = e.View.Mine, e.At
			move.missed = move.missed || len(e.View.Members) > 0 && slices.ContainsFunc(f.alive, func(other *fleetMember) bool {
				return slices.Contains(before[:], other) && !slices.Contains(e.View.Members, other.pid())
			})
		}
	}
	return move
}

// fewestMoves returns how many partitions must get a new owner for the present members to be balanced.
func (f *fleet) fewestMoves(before fleetOwners) int {
	moves, share, larger := fleetPartitions, fleetPartitions/len(f.alive), fleetPartitions%len(f.alive)
	for _, m := range f.alive {
		had := len(slices.DeleteFunc(slices.Clone(before[:]), func(owner *fleetMember) bool { return owner != m }))
		if moves -= min(had, share); had > share && larger > 0 {
			moves, larger = moves-1, larger-1
		}
	}
	return moves
}

// change calls cause, which returns when it took effect. It then waits until the members are balanced, by
// their Status and by the messages that they handle. Spare is how many moves beyond the fewest are allowed.
func (f *fleet) change(what string, spare int, cause func() time.Time) {
	f.t.Helper()
	before := f.awaitBalance()
	from, members := len(f.events), len(f.alive)
	at := cause()
	what = fmt.Sprintf("%d to %d members, %s", members, len(f.alive), what)
	var move fleetMove
	f.until(what+": each partition is handled by its owner", func() bool {
		owners, ok := f.balanced()
		move = f.movesSince(from, before)
		return ok && move.handlers == owners
	})
	known, handled, fewest := move.known.Sub(at), move.handled.Sub(at), f.fewestMoves(before)
	f.t.Logf("%s: balanced in %.2f s by Status and %.2f s by handlers; %d and %d moves, of %d needed",
		what, known.Seconds(), handled.Seconds(), move.claims, move.handlersMoved, fewest)
	f.checkTime(what, max(known, handled), balanceWithin)
	if move.missed && !*exactTimes {
		f.t.Log("a member was too slow to be heard, so more moves are allowed")
	} else if max(move.claims, move.handlersMoved) > fewest+spare {
		f.t.Errorf("%s: too many partitions have moved", what)
	}
}

func (f *fleet) add(n int) {
	f.t.Helper()
	// The second may arrive after the first has had its share, and then takes some of that.
	f.change("by a start", n-1, func() time.Time { return f.start(n) })
}

// remove signals the members at these places in f.alive.
func (f *fleet) remove(what string, sig syscall.Signal, places ...int) {
	f.t.Helper()
	var members []*fleetMember
	for _, i := range places {
		members = append(members, f.alive[i])
	}
	spare := 0
	if sig == syscall.SIGTERM && len(places) > 1 { // a partition may go to one whose own signal is a moment later
		spare = len(places)
	}
	f.change(what, spare, func() time.Time { return f.stop(sig, members...) })
}

// A fleetTally is what the handlers of all members have done.
type fleetTally struct {
	duplicates, reordered, overlaps int
	handovers                       int           // changes of the member that handles a partition
	runningAtStop                   int           // handlers that ended after their member's SIGTERM
	longestWait                     time.Duration // of a message, from its publication or the end of its key's last handler
	longestGap                      time.Duration // the same, from the end of its partition's last handler, at a handover
}

// tally fails the test for an overlap or a change of order. Call it after finish, which fails it for a loss.
func (f *fleet) tally() (n fleetTally) {
	f.t.Helper()
	problems := 0
	problem := func(count *int, format string, args ...any) {
		f.t.Helper()
		if *count, problems = *count+1, problems+1; problems <= 5 {
			f.t.Errorf(format, args...)
		}
	}
	sent, succeeded, signals := f.sent.all(), map[int]bool{}, map[string]string{}
	running, latest, freeAt := map[string][]memberEvent{}, map[string]int{}, map[string]time.Time{} // by key
	var handlers [fleetPartitions]string
	var idleAt [fleetPartitions]time.Time
	for _, e := range f.events {
		switch e.What {
		case syscall.SIGTERM.String(), syscall.SIGKILL.String():
			signals[e.Member] = e.What
		case "start":
			if e.Key != sent[e.ID-1].key {
				f.t.Fatalf("message %d was sent with key %q, and handled with %q", e.ID, sent[e.ID-1].key, e.Key)
			}
			for _, other := range running[e.Key] {
				if signals[other.Member] != syscall.SIGKILL.String() {
					problem(&n.overlaps, "%s started %d while %s ran %d, both of key %s", e.Member, e.ID, other.Member, other.ID, e.Key)
				}
			}
			running[e.Key] = append(running[e.Key], e)
			n.longestWait = max(n.longestWait, min(e.At.Sub(sent[e.ID-1].at), e.At.Sub(freeAt[e.Key])))
			if last := &handlers[partitionOf(e.Key)]; *last != e.Member {
				if *last != "" {
					n.handovers++
					n.longestGap = max(n.longestGap, min(e.At.Sub(sent[e.ID-1].at), e.At.Sub(idleAt[partitionOf(e.Key)])))
				}
				*last = e.Member
			}
		case "done", "failed":
			running[e.Key] = slices.DeleteFunc(running[e.Key], func(other memberEvent) bool { return other.Member == e.Member && other.ID == e.ID })
			if freeAt[e.Key], idleAt[partitionOf(e.Key)] = e.At, e.At; signals[e.Member] == syscall.SIGTERM.String() {
				n.runningAtStop++
			}
			if succeeded[e.ID] || e.What == "failed" { // one whose ack was refused runs again
				n.duplicates++
			} else if succeeded[e.ID] = true; e.ID < latest[e.Key] {
				problem(&n.reordered, "%s finished %d after %d, both of key %s", e.Member, e.ID, latest[e.Key], e.Key)
			} else {
				latest[e.Key] = e.ID
			}
		}
	}
	f.t.Logf("%d messages of %d keys, %d handovers, %d handlers running at a SIGTERM: %d lost, %d duplicates, %d out of order, %d overlaps",
		len(sent), len(latest), n.handovers, n.runningAtStop, len(sent)-len(succeeded), n.duplicates, n.reordered, n.overlaps)
	return n
}

// checkClean is tally for a run with no kill, which must repeat nothing.
func (f *fleet) checkClean() fleetTally {
	f.t.Helper()
	n := f.tally()
	if n.duplicates > 0 {
		f.t.Errorf("%d messages ran twice", n.duplicates)
	}
	return n
}

func TestPartitionsFollowMembersThatComeAndGo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 20*time.Millisecond)
	f.spec.SlowJob = 2 * fleetSlowJob // so that an overlap shows even if the next owner is slow to start
	f.start(1)
	stop := f.produce()
	f.awaitHandlers()
	f.add(1)
	f.add(1)
	f.add(2)
	f.startSlowJob(f.alive[0])
	f.remove("by SIGTERM to the oldest and two more", syscall.SIGTERM, 0, 2, 3)
	f.remove("by SIGTERM to the youngest", syscall.SIGTERM, 1)
	stop()
	f.finish()
	f.checkClean()
}

func TestPartitionsOfKilledMembersAreShared(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 20*time.Millisecond)
	f.start(1)
	f.awaitBalance() // so that the oldest leads
	f.start(4)
	stop := f.produce()
	f.awaitHandlers()
	f.remove("by a kill of the youngest", syscall.SIGKILL, 4)
	f.remove("by a kill of the oldest", syscall.SIGKILL, 0)
	f.add(2)
	f.remove("by a kill of the two oldest and one more", syscall.SIGKILL, 0, 1, 3)
	stop()
	f.finish()
	f.tally()
}

// awaitHandlers waits until the members are balanced, and each has handled a message of all its partitions.
func (f *fleet) awaitHandlers() {
	f.t.Helper()
	f.until("each partition is handled by its owner", func() bool {
		owners, ok := f.balanced()
		return ok && f.movesSince(0, fleetOwners{}).handlers == owners
	})
}

// restartOldest waits for no balance, so that partitions move again before they have settled.
func (f *fleet) restartOldest(startFirst bool, beforeStop func(*fleetMember)) {
	f.t.Helper()
	start := func() {
		f.start(1)
		f.until("the new member has a partition", func() bool { return len(f.alive[len(f.alive)-1].view.Mine) > 0 })
	}
	if startFirst {
		start()
	}
	beforeStop(f.alive[0])
	if f.stop(syscall.SIGTERM, f.alive[0]); !startFirst {
		start()
	}
}

// startSlowJob returns once a slow job has started in a partition that m has. Another of its key waits behind it.
func (f *fleet) startSlowJob(m *fleetMember) {
	f.t.Helper()
	f.until(m.name+" has a partition", func() bool { return len(m.view.Mine) > 0 })
	n := 2 * len(f.members) // a new key each time
	for partitionOf(fleetKey(n)) != m.view.Mine[0] {
		n++
	}
	from := len(f.events)
	id, err := f.send(fleetKey(n), jobSlow)
	f.must(err)
	_, err = f.send(fleetKey(n), "")
	f.must(err)
	f.until("the slow job starts", func() bool {
		return slices.ContainsFunc(f.events[from:], func(e memberEvent) bool { return e.ID == id })
	})
}

func TestPartitionsThroughARollingRestart(t *testing.T) {
	t.Parallel()
	for name, startFirst := range map[string]bool{"start then stop": true, "stop then start": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const members, rounds = 3, 2
			f := newFleet(t, 40*time.Millisecond)
			f.start(members)
			f.awaitBalance()
			stop := f.produce()
			for range members * rounds {
				f.restartOldest(startFirst, f.startSlowJob)
			}
			f.awaitBalance()
			stop()
			f.finish()
			n := f.checkClean()
			t.Logf("the longest wait of a key: %.2f s beyond its own running handler, and %.2f s beyond those of its partition", n.longestWait.Seconds(), n.longestGap.Seconds())
			if f.checkTime("a key's wait", n.longestWait, keyWaitsUpTo); n.runningAtStop == 0 {
				t.Error("no handler was running at a SIGTERM")
			}
		})
	}
}

// Handlers are so slow that a message is in the full windows of several owners before its turn
// comes. A quorum queue can reorder messages that return to it more than once.
func TestPartitionsKeepOrderWithADeepBacklog(t *testing.T) {
	t.Parallel()
	const members, backlog = 3, 100 // of each partition, whose window is 32
	f := newFleet(t, 300*time.Millisecond)
	next := 0
	fill := func() {
		var waiting [fleetPartitions]int
		for i, m := range f.sent.all() {
			if !f.done[i+1] {
				waiting[partitionOf(m.key)]++
			}
		}
		for ; slices.Min(waiting[:]) < backlog; next++ {
			if p := partitionOf(fleetKey(next)); waiting[p] < backlog {
				_, err := f.send(fleetKey(next), "")
				f.must(err)
				waiting[p]++
			}
		}
		f.must(f.pub.Flush(f.ctx))
	}
	fill()
	f.start(members)
	f.awaitHandlers()
	for i := range *backlogRestarts {
		if i == *backlogRestarts-members { // the last members work the backlog off
			f.spec.Job = time.Millisecond
		}
		f.restartOldest(i/members%2 == 0, func(*fleetMember) { fill() })
	}
	f.finish()
	f.checkClean()
}

func TestAnIdleGroupIsQuiet(t *testing.T) {
	t.Parallel()
	const members = 20
	f := newFleet(t, 0)
	f.proxy, f.spec.URL = mq.Proxy(t)
	mq.KeepWholeLog(t)
	f.markLog(t, "begin")
	for len(f.alive) < members {
		f.start(2) // all at once would starve the other tests
	}
	owners := f.awaitBalance()

	span := 6 * time.Second
	if *exactTimes {
		span = time.Minute // several of the slowest timer's periods
	}
	publishes := func() int { return f.proxy.Sent(proxy.Basic, proxy.BasicPublish) }
	from, began, published, before := len(f.events), time.Now(), publishes(), f.proxy.Traffic()
	time.Sleep(span)
	after, seconds := f.proxy.Traffic(), time.Since(began).Seconds()
	messages, deliveries := float64(publishes()-published)/seconds, float64(after.Deliveries-before.Deliveries)/seconds
	t.Logf("%d idle members, in a second: %.1f messages, %.1f deliveries, %.0f bytes to the broker and %.0f from it", members, messages, deliveries,
		float64(after.BytesToBroker-before.BytesToBroker)/seconds, float64(after.BytesToClient-before.BytesToClient)/seconds)
	f.readEvents()
	if move := f.movesSince(from, owners); move.missed && !*exactTimes {
		t.Log("a member was too slow to be heard, so the group was not idle")
	} else if move.claims > 0 || *exactTimes && (messages > 1.2*members || deliveries > 2.4*members) {
		t.Errorf("the group is not at rest; %d partitions have moved", move.claims)
	}
	f.markLog(t, "end")
	const queueClass, unbind = 50, 50
	if f.stop(syscall.SIGTERM, f.alive...); f.proxy.Sent(queueClass, unbind) == 0 {
		t.Error("the members' queues were deleted while bound, which can close the connections of the others")
	}

	t.Run("the broker's log", func(t *testing.T) {
		mq.SkipIfEmbedded(t, "it has no log")
		var log string
		rig.Eventually(t, "the broker has written its log", func() (found bool) {
			log, _, found = strings.Cut(mq.BrokerLog(t, f.queue+".begin"), f.queue+".end")
			return found
		})
		lines := errorLine.FindAllString(log, -1)
		if len(lines) == 0 {
			t.Fatal("the log lacks the errors that the test has caused")
		}
		lines = lines[:max(len(lines)-2, 0)] // those of the end
		t.Logf("%d error lines from the first start to the end of the idle time, with those of other tests", len(lines))
		for _, line := range lines {
			if strings.Contains(line, f.queue) {
				t.Error(line)
			}
		}
	})
}

var errorLine = regexp.MustCompile(`.*\[error\].*`)

// markLog makes the broker log an error of two lines. The second has the queue's name and this word.
func (f *fleet) markLog(t *testing.T, word string) { mq.Exists(t, f.queue+"."+word) }
