// Package group shares partitions among processes, through the broker alone. One member leads: the
// others report to it, and it sends everyone a plan. See docs/architecture.md.
//
// A Group only says which partitions to ask the broker for. The broker must make
// sure that one member at a time works on each, since members can disagree.
package group

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
)

// Config describes one member. Its owner reserves one channel of each socket for it.
type Config struct {
	Conn       *link.Conn
	Log        *quiet.Logger
	Name       string // the group's exchange and queues are named after it
	Partitions int

	// Own is called, on a goroutine of its own, for each partition that this member gets. When ctx ends it
	// must give the partition up, and then return. The next owner waits for that, if it can hear this member.
	Own func(ctx context.Context, partition int)
}

// A Group is one process's membership. It is safe for concurrent use.
type Group struct {
	cfg       Config
	born      time.Time
	transport *transport

	mu      sync.Mutex
	member  *member
	owned   map[int]context.CancelFunc // the partitions whose Own has not returned
	only    []int                      // see SetOnly
	backlog map[int]int
	timer   *time.Timer   // runs step; nil until Start
	left    chan struct{} // made by Close, and closed once no partition is owned
	stopped bool
}

// New returns a member that does nothing until Start.
func New(cfg Config) *Group {
	id := newID()
	host, _ := os.Hostname()
	g := &Group{cfg: cfg, born: time.Now(), owned: map[int]context.CancelFunc{}, backlog: map[int]int{}}
	g.member = newMember(id, fmt.Sprintf("%.100s/%d/%s", host, os.Getpid(), id[len(id)-4:]), cfg.Partitions, 0)
	g.transport = newTransport(g, id)
	return g
}

// newID returns a unique string that begins with the time.
func newID() string { return strings.ReplaceAll(uuid.Must(uuid.NewV7()).String(), "-", "") }

// Start joins the group. It does not block, and it does nothing after Close.
func (g *Group) Start() {
	g.change(func(now time.Duration) {
		if g.timer == nil && g.left == nil {
			g.timer = time.AfterFunc(beat, func() { g.change(func(time.Duration) {}) })
			g.member.join(now)
			g.transport.start()
		}
	})
}

// SetOnly limits the partitions that this member can take. Nil means all, and an empty slice none.
func (g *Group) SetOnly(partitions []int) {
	only := slices.Clone(partitions)
	slices.Sort(only)
	g.change(func(time.Duration) {
		if g.left == nil {
			g.only = only
		}
	})
}

// SetBacklog records the backlog of a partition that this member has, for everyone's Status. A negative one is unknown.
func (g *Group) SetBacklog(partition, messages int) {
	g.change(func(time.Duration) {
		if g.owned[partition] != nil {
			g.backlog[partition] = max(messages, unknown)
		}
	})
}

// Keep is for a call of Own that has not begun to let go, although its context has ended. If the
// partition has come back meanwhile, it returns the context that replaces that one. Otherwise it returns nil.
func (g *Group) Keep(partition int) context.Context {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.member.wanted[partition] || g.owned[partition] == nil || g.left != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	g.owned[partition] = cancel
	return ctx
}

// Close gives up every partition, waits for the calls of Own, and tells the others. It returns when ctx ends.
func (g *Group) Close(ctx context.Context) {
	g.change(func(time.Duration) {
		if g.left == nil {
			g.only, g.left = []int{}, make(chan struct{})
		}
	})
	select {
	case <-g.left:
	case <-ctx.Done():
	}
	g.mu.Lock()
	started := g.timer != nil && !g.stopped
	g.stopped = true
	bye := g.member.bye(time.Since(g.born))
	g.mu.Unlock()
	if started {
		g.timer.Stop()
		g.transport.stop(ctx, bye)
	}
}

// change calls f with mu held, and then does what follows from it.
func (g *Group) change(f func(now time.Duration)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Since(g.born)
	if f(now); g.timer != nil && !g.stopped {
		g.step(now)
	}
	if g.left != nil && len(g.owned) == 0 {
		select {
		case <-g.left:
		default:
			close(g.left)
		}
	}
}

func (g *Group) step(now time.Duration) {
	m := g.member
	if g.cfg.Conn.Consume.Err() != nil { // it can work on nothing, so silence means nothing
		m.join(now)
		m.unsent = false
	} else if m.unheard() && now-m.since >= beat && g.cfg.Conn.PublishErr() != nil { // as in a memory alarm
		m.goAlone()
	}
	m.update(g.report())
	if msg := m.tick(now); msg != nil {
		g.transport.send(msg)
	}
	g.applyWanted()
	m.update(g.report())
	g.timer.Reset(m.wakeAt() - now)
}

func (g *Group) report() report {
	return report{Name: g.member.self.Name, Holds: slices.Sorted(maps.Keys(g.owned)), Only: g.only, Backlog: maps.Clone(g.backlog)}
}

// applyWanted starts and ends the calls of Own. A partition that comes back starts again once its last call has returned.
func (g *Group) applyWanted() {
	for p, wanted := range g.member.wanted {
		switch giveUp := g.owned[p]; {
		case giveUp != nil && !wanted:
			giveUp()
		case giveUp == nil && wanted:
			ctx, cancel := context.WithCancel(context.Background())
			g.owned[p] = cancel
			go g.own(ctx, p)
		}
	}
}

func (g *Group) own(ctx context.Context, p int) {
	g.cfg.Own(ctx, p)
	<-ctx.Done()
	g.change(func(time.Duration) {
		delete(g.owned, p)
		delete(g.backlog, p)
	})
}

func (g *Group) unheard() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.member.unheard()
}
