package stream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/group"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A membership is a Reader's part in balancing its group. It says when each partition may ask for its
// lock, and the locks alone keep members apart. It is an engine.Source with no messages.
type membership struct {
	r     *Reader
	group *group.Group

	channels   atomic.Pointer[link.Reservation] // those of group; nil until it has joined
	consuming  atomic.Bool                      // Run or Next has been called
	owning     atomic.Int64                     // the calls of own that are under way
	unbalanced chan struct{}                    // closed if it does without group, and so asks for every lock
	joining    sync.WaitGroup

	mu sync.Mutex // so that the latest offer is the last
}

func newMembership(r *Reader) *membership {
	m := &membership{r: r, unbalanced: make(chan struct{})}
	m.group = group.New(group.Config{Conn: r.conn, Log: r.log, Name: r.groupName(), Partitions: len(r.layout.streams), Own: m.own})
	return m
}

// groupName returns the name under which members find each other. They speak of partitions by number, and
// named ones are numbered by each member's own list. So only members with the same list may meet.
func (r *Reader) groupName() string {
	name := r.cfg.groupedName(r.cfg.Stream)
	if !r.layout.named {
		return name
	}
	sum := sha256.Sum256([]byte(name + "\n" + strings.Join(r.layout.streams, "\n")))
	suffix := fmt.Sprintf(".member.%x", sum[:4]) // the permission for members' queues covers it
	return strings.ToValidUTF8(name[:min(len(name), topology.MaxQueueName-len(suffix))], "") + suffix
}

func (m *membership) Start() { m.joining.Go(m.join) }

// join reserves its channels only now, so that whatever the program has made since New comes first.
func (m *membership) join() {
	closing := m.r.runner.Closing()
	channels, err := m.r.conn.Reserve(closing, link.Need{Consume: 1, Publish: 1})
	if err != nil {
		if closing.Err() == nil {
			m.stopBalancing(err)
		}
		return
	}
	m.channels.Store(channels)
	m.offer()
	m.group.Start()
	context.AfterFunc(closing, m.offer)
}

// offer tells the group which partitions this member can take. During a shutdown it takes no new ones.
func (m *membership) offer() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	numbers := []int{}
	for _, p := range m.r.partitions() {
		p.mu.Lock()
		if p.inTurn || (p.claimed || m.consuming.Load()) && m.r.runner.Closing().Err() == nil {
			numbers = append(numbers, p.number)
		}
		p.mu.Unlock()
	}
	if len(numbers) == len(m.r.layout.streams) {
		numbers = nil // all, in a shorter message
	}
	m.group.SetOnly(numbers)
}

func (m *membership) stopBalancing(cause error) {
	m.r.log.Warn("too few channels to balance the group, so this member reads every partition whose lock it gets", "error", cause)
	close(m.unbalanced)
}

// resize changes the Reader's own reservation. If that fits only without the group's channels, it stops balancing.
func (m *membership) resize(ctx context.Context, need link.Need) error {
	reserved := m.r.assigned.reserved
	err := reserved.Resize(ctx, need)
	channels := m.channels.Load()
	if err == nil || channels == nil || chans.IsClosed(m.unbalanced) {
		return err
	}
	oneLess := need
	if oneLess.Consume--; reserved.Resize(ctx, oneLess) != nil {
		return err
	}
	m.stopBalancing(err)
	m.group.Close(ctx)
	channels.Release()
	return reserved.Resize(ctx, need)
}

// own gives partition n a turn until given ends, and then hands it over.
func (m *membership) own(given context.Context, n int) {
	m.owning.Add(1)
	defer m.owning.Add(-1)
	found, err := m.r.assignedPartitions([]int{n})
	if err != nil { // it is being unassigned
		return
	}
	p := found[0]
	t := p.beginTurn(given)
	if t == nil || !chans.Await(given.Done(), t.done) || chans.IsClosed(m.unbalanced) {
		return
	}
	p.handOver(t)
	<-t.done
}

// Stop leaves the group, once the partitions have freed their locks.
func (m *membership) Stop(ctx context.Context) error {
	m.joining.Wait()
	m.group.Close(ctx)
	if channels := m.channels.Load(); channels != nil {
		channels.Release()
	}
	return nil
}

// anotherHas reports whether the group says that another member has partition n.
func (m *membership) anotherHas(n int) bool {
	part := m.group.Status().Partitions[n]
	return part.Owner != "" && !part.Mine && !chans.IsClosed(m.unbalanced)
}

// hearsOthers reports whether this member's turns come from a group that balances.
func (m *membership) hearsOthers() bool {
	return !chans.IsClosed(m.unbalanced) && len(m.group.Status().Members) > 0
}

// Report implements engine.Source. Each partition has a Report of its own, which outranks Standby.
func (m *membership) Report() engine.Report {
	switch status := m.group.Status(); {
	case chans.IsClosed(m.unbalanced):
	case !status.Placed, status.Owned > int(m.owning.Load()):
		return engine.Report{State: health.Subscribing}
	}
	return engine.Report{State: health.Standby}
}

// explain adds the group to s. A missing permission is no error: balancing is optional, and it has been logged.
func (m *membership) explain(s *health.Status) {
	if m == nil || s.State == health.Closed {
		return
	}
	status, unbalanced := m.group.Status(), chans.IsClosed(m.unbalanced)
	if unbalanced || topology.AccessRefused(status.Err) {
		return
	}
	if s.Err == nil && (s.State == health.Subscribed || s.State == health.Standby) {
		s.Err = status.Err
	}
	var locked []string
	for _, p := range m.r.partitions() {
		p.mu.Lock()
		if part := &status.Partitions[p.number]; part.Mine && p.inTurn && p.state == health.Standby { // someone else has the lock
			part.Owner, part.Mine, locked = "", false, append(locked, p.name)
		}
		p.mu.Unlock()
	}
	s.Group = &status.Group
	if len(locked) > 0 && len(status.Members) > 0 && s.Ready() { // this outranks the waits of the partitions that are read
		s.WaitingFor = "lock"
		s.Reason = fmt.Sprintf("the group has given it %q, whose lock is still taken: %s", locked[0], lockHolders)
		if len(locked) > 1 {
			s.Reason += fmt.Sprintf("; so are those of %d more partitions", len(locked)-1)
		}
	}
}
