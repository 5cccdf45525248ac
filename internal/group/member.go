package group

import (
	"slices"
	"time"
)

const (
	// beat is the time between a member's messages when nothing changes.
	beat = time.Second

	// timeout is how long a member can be silent before the others go on without it.
	timeout = 2500 * time.Millisecond

	// gatherTime is how long a member with no leader collects hellos before it leads. It waits for
	// lateGatherTime if an older member has said hello, which should lead first.
	gatherTime, lateGatherTime = 250 * time.Millisecond, 750 * time.Millisecond

	// aloneAfter is how long a hello may take to come back. After that the member cannot count on the others,
	// so it asks the broker for every partition. It is long, since that adds load to a broker that may only be slow.
	aloneAfter = 10 * time.Second

	// minGap is the least time between a member's messages, so that changes are sent together.
	minGap = 25 * time.Millisecond
)

// A role is what a member is doing in its group.
type role uint8

const (
	joining   role = iota // it knows no leader, and says hello to everyone
	following             // it reports to the leader
	leading               // it sends the plan to everyone
)

// A member is one process's part in the protocol. It is a state machine with no I/O, and
// all its times are on its own clock. Call tick after any other method, and again at wakeAt.
//
// Nothing here is needed for safety. If members disagree, the broker still lets only one of them work on a partition.
type member struct {
	id     string // an older member has a lower one, and leads if two would
	self   report
	wanted []bool // by partition

	role   role
	since  time.Duration // when it began to join, or last had a plan from the leader, which may be itself
	echoed bool          // joining: its hello came back at since
	alone  bool          // see aloneAfter
	leader string        // of plan
	planAt time.Duration // of plan, by the leader's clock
	plan   *plan         // the latest; nil before the first
	peers  peers         // those that it has heard from since the last plan of another
	sentAt time.Duration
	unsent bool // something has changed since then
}

func newMember(id, name string, partitions int, now time.Duration) *member {
	m := &member{id: id, self: report{Name: name}, wanted: make([]bool, partitions), peers: peers{}, sentAt: now - minGap}
	m.join(now)
	return m
}

// join looks for a leader. The member keeps its partitions meanwhile.
func (m *member) join(now time.Duration) {
	m.role, m.since, m.echoed, m.unsent = joining, now, false, true
	m.peers.expire(now) // the hellos of those who noticed sooner still count
}

// update replaces what the member says of itself.
func (m *member) update(r report) {
	m.unsent = m.unsent || !r.sameClaims(&m.self)
	m.self = r
	m.updateWanted()
}

func (m *member) receive(msg *message, now time.Duration) {
	if msg.Partitions != len(m.wanted) {
		return
	}
	switch own := msg.From == m.id; msg.Kind {
	case kindHello, kindReport:
		if own && m.unheard() {
			m.since, m.echoed = now, true
		} else if !own {
			changed := m.peers.note(msg, now)
			m.unsent = m.unsent || m.role == leading && (changed || msg.Kind == kindHello)
		}
	case kindBye:
		if m.role == following && msg.From == m.leader {
			m.planAt = msg.At // so that a late plan is ignored
			m.join(now)
		}
		m.unsent = m.unsent || m.role == leading
		m.peers.noteGone(msg, now)
	case kindPlan:
		if !own {
			m.follow(msg, now)
		} else if m.role == leading {
			// Messages still flow, so those who were silent until it was sent are gone.
			m.since, m.unsent = now, m.peers.expire(msg.At) || m.unsent
		}
	}
}

// follow takes another member's plan, unless it is old or there is a better leader.
func (m *member) follow(msg *message, now time.Duration) {
	sameLeader := msg.From == m.leader
	if sameLeader && msg.At <= m.planAt || !sameLeader && m.role != joining && msg.From > m.leader {
		m.unsent = m.unsent || m.role == leading // so that the other leader hears of this one
		return
	}
	m.unsent = m.unsent || !sameLeader || m.role != following || !slices.Contains(msg.Plan.IDs, m.id)
	m.role, m.since, m.peers = following, now, peers{}
	m.leader, m.planAt, m.plan = msg.From, msg.At, msg.Plan
	m.updateWanted()
}

// updateWanted applies the plan. One that leaves this member out was made without hearing from it, and changes nothing.
func (m *member) updateWanted() {
	me := nobody
	if m.plan != nil && m.role != joining {
		me = slices.Index(m.plan.IDs, m.id)
	}
	m.alone = m.alone && me == nobody
	for p := range m.wanted {
		if me != nobody {
			free := m.plan.Owner[p] == nobody || m.plan.Owner[p] == me
			m.wanted[p] = m.plan.Next[p] == me && (free || m.wanted[p])
		}
		m.wanted[p] = (m.wanted[p] || m.alone) && m.self.canTake(p)
	}
}

// tick does what is due, and returns the message to send, if any.
func (m *member) tick(now time.Duration) *message {
	switch {
	case now < m.roleEndsAt():
	case m.role != joining:
		m.join(now)
	case m.echoed:
		m.lead(now)
	default:
		m.goAlone()
		m.since = now
	}
	if now < m.sendAt() {
		return nil
	}
	return m.next(now)
}

// unheard reports that it has no leader, and that its hello has not come back.
func (m *member) unheard() bool { return m.role == joining && !m.echoed }

// goAlone asks for every partition until a plan says otherwise.
func (m *member) goAlone() {
	m.alone = true
	m.updateWanted()
}

// wakeAt returns when tick has something to do.
func (m *member) wakeAt() time.Duration { return min(m.roleEndsAt(), m.sendAt()) }

func (m *member) roleEndsAt() time.Duration {
	switch {
	case m.role != joining:
		return m.since + timeout
	case !m.echoed:
		return m.since + aloneAfter
	case m.peers.anyOlder(m.id):
		return m.since + lateGatherTime
	}
	return m.since + gatherTime
}

func (m *member) sendAt() time.Duration {
	switch {
	case m.unsent:
		return m.sentAt + minGap
	case m.role == leading: // a silent member is removed when the next plan comes back, so that is sent on time
		return max(m.peers.firstExpiry(m.sentAt, m.sentAt+beat), m.sentAt+minGap)
	}
	return m.sentAt + beat
}

// lead takes over from the last plan. Its members have a moment more to report, except the leader that fell silent.
func (m *member) lead(now time.Duration) {
	if m.peers.expire(now); m.plan != nil {
		m.peers.assume(m.plan, now+lateGatherTime, m.id, m.leader)
	}
	m.role, m.since, m.leader, m.unsent = leading, now, m.id, true
}

// next returns what the member has to say. It replaces all that it has said before.
func (m *member) next(now time.Duration) *message {
	msg := &message{to: everyone, Kind: kindHello, From: m.id, At: now, Partitions: len(m.wanted), Report: m.self}
	switch m.role {
	case following:
		msg.to, msg.Kind = m.leader, kindReport
	case leading:
		m.plan = m.peers.makePlan(m.plan, m.id, &m.self, len(m.wanted))
		msg.Kind, msg.Report, msg.Plan = kindPlan, report{}, m.plan
		m.updateWanted()
	}
	m.sentAt, m.unsent = now, false
	return msg
}

// bye returns the member's last message.
func (m *member) bye(now time.Duration) *message {
	return &message{to: everyone, Kind: kindBye, From: m.id, At: max(now, m.sentAt+1), Partitions: len(m.wanted)}
}
