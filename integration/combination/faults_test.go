package combination_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/stream"
)

// A fault is something that happens to the broker or to a member. It is over
// when cause returns.
type fault struct {
	name    string
	percent int              // its chance of being in a plan
	when    func(*plan) bool // nil is always
	cause   func(w *world, m *member, lasts time.Duration)
}

// brokerNotices is how long the broker can take to give up on a silent client.
const brokerNotices = 35 * time.Second

var faults = []fault{
	{"cut", 25, nil, func(w *world, m *member, _ time.Duration) { w.cut(m, allSockets) }},
	{"cut-consuming", 10, nil, func(_ *world, m *member, _ time.Duration) { m.process().link.cut(consumingSockets) }},
	{"cut-publishing", 10, nil, func(w *world, m *member, _ time.Duration) { w.cut(m, publishingSockets) }},
	{"cut-unseen", 10, isManual, func(w *world, m *member, _ time.Duration) {
		w.unseenCuts.Add(1)
		defer w.unseenCuts.Add(-1)
		m.process().link.cutUnseen()
		time.Sleep(brokerNotices)
	}},
	{"outage", 15, nil, func(w *world, _ *member, lasts time.Duration) {
		w.during(&w.outages, lasts, func(on bool) {
			for _, m := range w.members {
				if on {
					w.cut(m, allSockets)
				}
			}
		})
	}},
	{"stream-cut", 30, isNative, func(w *world, m *member, _ time.Duration) { w.cut(m, streamSockets) }},
	{"stream-refused", 20, isNative, refuseStreams},
	{"stream-stall", 25, isNative, stallStreams},
	{"stream-silent", 20, isNative, silenceStreams},
	{"leader-change", 30, isNative, func(w *world, _ *member, lasts time.Duration) { w.during(&w.elections, lasts, w.front.Elect) }},
	{"alarm", 20, nil, func(w *world, _ *member, lasts time.Duration) { w.during(&w.alarms, lasts, w.broker.BlockPublishers) }},
	{"nacks", 15, nil, func(w *world, _ *member, lasts time.Duration) { w.during(&w.nacks, lasts, w.broker.NackPublishes) }},
	{"store-down", 30, isStream, func(w *world, _ *member, lasts time.Duration) { w.during(&w.storeDown, lasts, nil) }},
	{"handlers-fail", 20, nil, func(w *world, _ *member, lasts time.Duration) { w.during(&w.failing, lasts, nil) }},
	{"handlers-requeue", 12, isManual, func(w *world, _ *member, lasts time.Duration) {
		w.during(&w.requeueing, min(lasts, 8*time.Second), nil)
	}},

	// Scheduled messages would wait for an operator.
	{"delete-delay-queues", 12, all(isQueue, not(isScheduled)), func(w *world, _ *member, _ time.Duration) { w.deleteSideQueues(".retry.") }},
	{"delete-suspects", 15, isCrashProtected, func(w *world, _ *member, _ time.Duration) { w.deleteSideQueues(".suspects") }},
	{"delete-dlq", 12, nil, func(w *world, _ *member, _ time.Duration) { w.deleteSideQueues(".dlq") }},
	{"delete-dlx", 8, nil, func(w *world, _ *member, _ time.Duration) {
		w.check(w.admin.ExchangeDelete(w.owner()+".dlx", false, false))
	}},
	{"delete-notes", 15, isPartitioned, func(w *world, _ *member, _ time.Duration) { w.deleteSideQueues(notesSuffix) }},
	{"delete-group-exchange", 15, isPartitioned, func(w *world, _ *member, _ time.Duration) {
		w.check(w.admin.ExchangeDelete(source+".members", false, false))
	}},

	{"policy-retry-ttl", 15, isQueue, policy(`\.retry\.`, map[string]any{"message-ttl": 200})},
	{"policy-retry-drop-head", 8, isQueue, policy(`\.retry\.`, map[string]any{"max-length": 1, "overflow": "drop-head"})},
	{"policy-full", 12, ackqDeclaresDeadLetters, policy(`\.(dlq|retry\..*)$`, map[string]any{"max-length": 1})},
	{"browse-under-limit", 10, isManual, browseUnderLimit},

	{"pause", 25, nil, func(w *world, m *member, lasts time.Duration) { w.pause(m, lasts) }},
	{"pause-often", 10, nil, func(w *world, m *member, _ time.Duration) {
		for range 7 {
			w.pause(m, 300*time.Millisecond)
			_ = sleep(w.ctx, 100*time.Millisecond)
		}
	}},
	{"operator-pause", 70, isSteered, operatorPause},
	{"operator-retry", 40, isSteered, operatorRetry},
	{"reassign", 30, isSuperStream, func(w *world, m *member, lasts time.Duration) {
		p := m.process()
		if r, ok := p.consumer().(*stream.Reader); ok {
			w.unassigned.Add(1)
			defer w.unassigned.Add(-1)
			w.history.logf("Unassign returned %v", r.Unassign(w.ctx, 0))
			for wait := lasts; sleep(p.running, wait) == nil && r.Assign(p.running, 0) != nil; {
				wait = 3 * time.Second // the store may be down
			}
			if p.running.Err() != nil { // it has no partition 0 for as long as it drains
				<-p.alive.Done()
			}
		}
	}},
	{"rewind", 15, isStream, func(w *world, m *member, _ time.Duration) {
		if r, ok := m.process().consumer().(*stream.Reader); ok {
			ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
			defer cancel()
			w.history.logf("Rewind returned %v", r.Rewind(ctx, stream.First()))
		}
	}},
	{"restart", 25, nil, func(_ *world, m *member, lasts time.Duration) { m.restart(drain, lasts) }},
	{"restart-often", 10, nil, func(w *world, m *member, _ time.Duration) {
		for range 7 {
			m.restart(drain, 0)
			_ = sleep(w.ctx, 700*time.Millisecond)
		}
	}},
	{"close-at-once", 15, nil, func(_ *world, m *member, lasts time.Duration) { m.restart(closeAtOnce, lasts) }},
	{"kill", 15, nil, func(_ *world, m *member, lasts time.Duration) { m.restart(kill, lasts) }},
}

// A plannedFault starts a little after some handler run has ended, so that it
// meets work in progress however fast that goes.
type plannedFault struct {
	*fault
	member       int
	afterRuns    int
	delay, lasts time.Duration
}

func (f plannedFault) String() string {
	return fmt.Sprintf("{%s of member %d, %v after run %d, for %v}", f.name, f.member, f.delay, f.afterRuns, f.lasts)
}

func (p *plan) drawFaults() {
	for i := range faults {
		f := &faults[i]
		d, ok := p.draws(f.name, f.percent, f.when)
		if !ok {
			continue
		}
		for range pick(d, 1, 1, 2, 3) {
			p.faults = append(p.faults, plannedFault{
				fault: f, member: d.IntN(max(2, p.members)) % p.members, afterRuns: d.IntN(len(p.messages) + 5),
				delay: pick(d, 0, 0, time.Millisecond, 30*time.Millisecond, 600*time.Millisecond, 5*time.Second),
				lasts: pick(d, 10*time.Millisecond, time.Second, 8*time.Second, 45*time.Second, 3*time.Minute),
			})
		}
	}
}

func (w *world) inject(f plannedFault) {
	select {
	case <-w.history.afterRuns(f.afterRuns):
	case <-time.After(time.Minute): // there may never be so many
	case <-w.ctx.Done():
	}
	if sleep(w.ctx, f.delay) == nil {
		w.history.logf("fault %v", f)
		f.cause(w, w.members[f.member], f.lasts)
		w.history.logf("fault %s is over", f.name)
	}
}

// during keeps a condition on for a while. Several faults can do so at once.
func (w *world) during(c *condition, d time.Duration, set func(on bool)) {
	change := func(by int32) {
		w.atRest(func() {
			if on := c.Add(by) > 0; set != nil {
				set(on)
			}
		})
	}
	change(1)
	_ = sleep(w.ctx, d)
	change(-1)
}

// cut also cuts the link of a producer with a Transport, which is the only producer that has one.
func (w *world) cut(m *member, which sockets) {
	m.process().link.cut(which)
	w.producerLink.cut(streamSockets)
}

func (w *world) pause(m *member, d time.Duration) {
	if c := m.process().consumer(); c != nil {
		c.Pause()
		_ = sleep(w.ctx, d)
		c.Resume()
	}
}

// deleteSideQueues deletes those with part in their names, as an operator would:
// only if they are empty, or after reading the dead letters.
func (w *world) deleteSideQueues(part string) {
	w.atRest(func() {
		counts := w.broker.Counts()
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			if !strings.Contains(name, part) || counts[name].Unacked > 0 || name != w.dlq() && counts[name] != (server.Count{}) {
				continue
			}
			w.readLetters = append(w.readLetters, w.idsIn(name)...)
			_, err := w.admin.QueueDelete(name, false, false, false)
			w.check(err)
		}
	})
}
