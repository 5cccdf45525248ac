package main

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/stream"
)

// A unit is something that can stall by itself, and that gets messages all the time: a partition,
// a keyed queue, or one replica's consumer of a queue that all replicas read.
type unit struct {
	lane      work.Lane
	partition int
	replica   string // empty if any replica can have it
}

func (u unit) String() string {
	if u.replica != "" {
		return string(u.lane) + " in " + u.replica
	} else if partitionsOf(u.lane) > 1 {
		return string(u.lane) + "-" + strconv.Itoa(u.partition)
	}
	return string(u.lane)
}

func partitionsOf(lane work.Lane) int {
	return map[work.Lane]int{work.Keyed: 1, work.Receipts: 1, work.Orders: work.OrderPartitions, work.Events: work.EventPartitions}[lane]
}

type unitState struct {
	workedAt work.Time
	newest   work.Time     // when the newest message that it has handled was sent
	silent   time.Duration // since workedAt, while watched and with no explanation
}

// progress follows the units. It finds those that stand still while no Status says why.
type progress struct {
	limit    time.Duration
	replicas []string

	mu            sync.Mutex
	units         map[unit]*unitState
	statuses      map[string][]work.Status // of each running replica
	keptAt        map[string]work.Time     // when a Status last began to say that the broker may have kept a queue's messages
	watching      bool
	longestGap    time.Duration
	longestSilent time.Duration
	stalls        []string
}

func newProgress(replicas []string, limit time.Duration) *progress {
	p := &progress{limit: limit, replicas: replicas, units: map[unit]*unitState{}, statuses: map[string][]work.Status{}, keptAt: map[string]work.Time{}}
	for _, lane := range work.Lanes {
		for i := range partitionsOf(lane) {
			p.units[unit{lane: lane, partition: i}] = new(unitState)
		}
	}
	for _, replica := range replicas {
		for _, lane := range []work.Lane{work.Plain, work.Batch, work.Payments} {
			p.units[unit{lane: lane, replica: replica}] = new(unitState)
		}
	}
	return p
}

// watch says whether all units should be working: messages are being published, and the cluster serves.
func (p *progress) watch(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watching = on
}

func (p *progress) noteRuns(replica string, runs []work.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, run := range runs {
		u := unit{lane: run.Lane, replica: replica}
		if count := partitionsOf(run.Lane); count > 0 {
			u = unit{lane: run.Lane, partition: stream.Partition(run.Key(), count)}
		}
		if state := p.units[u]; state != nil {
			if state.workedAt != 0 {
				p.longestGap = max(p.longestGap, run.End.Sub(state.workedAt))
			}
			*state = unitState{workedAt: max(state.workedAt, run.End), newest: max(state.newest, run.Sent)}
		}
	}
}

func (p *progress) setStatuses(replica string, statuses []work.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range statuses {
		if s.Kept != "" && !slices.ContainsFunc(p.statuses[replica], func(old work.Status) bool { return old.Kept == s.Kept }) {
			p.keptAt[s.Name] = work.Now()
		}
	}
	p.statuses[replica] = statuses
}

// explainsHeld reports whether a Status says why the broker holds messages of a queue, or has just said that it might.
func (p *progress) explainsHeld(queue string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return work.Now().Sub(p.keptAt[queue]) < longestHold ||
		slices.ContainsFunc(p.statusesOf(unit{lane: work.Lane(queue)}), func(s work.Status) bool { return s.WaitingFor == "broker" })
}

func (p *progress) allSubscribed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !slices.ContainsFunc(p.replicas, func(replica string) bool {
		return len(p.statuses[replica]) == 0 || slices.ContainsFunc(p.statuses[replica], func(s work.Status) bool { return s.State != "subscribed" })
	})
}

// behind returns the units that have handled no message that was sent after a time.
func (p *progress) behind(since work.Time) (units []unit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for u, state := range p.units {
		if state.newest <= since {
			units = append(units, u)
		}
	}
	return units
}

// takeLongestGap returns the longest that a unit has handled nothing since the last call, for whatever reason.
func (p *progress) takeLongestGap() (longest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, state := range p.units {
		state.workedAt = work.Now()
	}
	longest, p.longestGap = p.longestGap, 0
	return longest
}

// advance lets time pass, and returns the stalls that have now gone on for too long with no explanation.
func (p *progress) advance(d time.Duration) (found []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for u, state := range p.units {
		statuses := p.statusesOf(u)
		if !p.watching || slices.ContainsFunc(statuses, u.explainedBy) {
			continue
		}
		before := state.silent
		state.silent += d
		if p.longestSilent = max(p.longestSilent, state.silent); before <= p.limit && state.silent > p.limit {
			found = append(found, fmt.Sprintf("%v has stood since %v, and Status says %+v", u, state.workedAt, statuses))
		}
	}
	p.stalls = append(p.stalls, found...)
	return found
}

func (p *progress) waitsForLock(u unit) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.statusesOf(u), u.lockedIn)
}

func (p *progress) statusesOf(u unit) (found []work.Status) {
	for replica, statuses := range p.statuses {
		for _, s := range statuses {
			if s.Name == string(u.lane) && (u.replica == "" || u.replica == replica) {
				found = append(found, s)
			}
		}
	}
	return found
}

// explainedBy is false for what a healthy consumer says too, since that could be about another partition or replica.
func (u unit) explainedBy(s work.Status) bool {
	return s.Err != "" || !slices.Contains([]string{"subscribed", "standby"}, s.State) || u.lockedIn(s) ||
		!slices.Contains([]string{"", "standby", "key", "retry", "batch", "pool", "lock"}, s.WaitingFor)
}

func (u unit) lockedIn(s work.Status) bool {
	return s.WaitingFor == "lock" && slices.Contains(s.Unowned, u.partition)
}

func (p *progress) result() (longestSilent time.Duration, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.longestSilent, finding("UNEXPLAINED STALL", p.stalls)
}
