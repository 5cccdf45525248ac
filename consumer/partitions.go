package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/group"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
)

// partitions is the source of a partitioned queue. It joins the queue's group, and
// adds a source to the Runner for each partition that it gets.
type partitions struct {
	c     *Consumer
	queue partition.Queue
	group *group.Group

	stopping  chan struct{}   // closed after the drain, when handovers can wait for handlers no longer
	stopped   context.Context // ends when they can wait for the broker no longer
	stop      context.CancelFunc
	gained    chan struct{}       // signalled when there is a new partition to count
	noteTurns *semaphore.Weighted // see maxNoteCalls

	mu    sync.Mutex
	owned map[int]*ownedPartition
	err   error // the first of a handover during the shutdown
}

// partitionWindow returns the default window of each partition. A quorum queue reorders messages that return
// twice, if a different number returns each time. So it does not follow the workers, which a deploy may change.
func partitionWindow(cfg *Config) window.Limits {
	const least, most, inAll = 32, 128, 384
	n := max(min(inAll/cfg.Partitions, most), least, min(2*cfg.BatchSize, window.Max))
	return window.Limits{Min: n, Max: n, Explicit: true}
}

// newPartitions checks the options that partitions rule out. c.queue is the queue as it would be with none.
func newPartitions(c *Consumer) (*partitions, error) {
	switch {
	case c.cfg.auto():
		return nil, errors.New("Config.Partitions needs Manual mode, since Auto mode cannot hand a message back to the next owner; remove Config.Acking")
	case c.cfg.NoSingleActiveConsumer:
		return nil, errors.New("Config.Partitions keeps order by a single active consumer; remove Config.NoSingleActiveConsumer")
	}
	queue, err := partition.NewQueue(c.queue, c.cfg.Partitions, "Config.Partitions")
	return &partitions{c: c, queue: queue}, err
}

// channels returns what it takes to have every partition, and to talk to the group.
func (ps *partitions) channels(forOne link.Need) link.Need {
	return link.Need{Consume: ps.queue.Count*forOne.Consume + 1, Publish: forOne.Publish + 1, Spare: forOne.Spare}
}

// create declares the partitions or, with NoDeclare, finds them. It fails if they have another count.
func (ps *partitions) create(s *link.Session) (topology.Found, error) {
	c := ps.c
	if c.declarer != nil {
		return c.declare(s, &c.queue, func(s *link.Session, _ *topology.Queue) (topology.Found, error) {
			return topology.Found{}, ps.queue.Create(s, c.declarer)
		})
	}
	err := ps.checkCount(s)
	for i := 0; i < ps.queue.Count && err == nil; i++ {
		q := ps.queue.Partition(i)
		_, err = c.declare(s, &q, nil)
	}
	return topology.Found{}, err
}

// checkCount fails if the queue has another count. Unless NoDeclare is set, it declares the queue's exchanges.
func (ps *partitions) checkCount(s *link.Session) error {
	if ps.c.declarer != nil {
		return ps.queue.DeclareExchanges(s, ps.c.declarer)
	}
	switch exists, err := ps.queue.Find(s); {
	case topology.AccessRefused(err):
		return fmt.Errorf("cannot check the number of partitions: %w", err)
	case err == nil && !exists:
		return fmt.Errorf("%w: %q has no partitions and Config.NoDeclare is set; have Conn.DeclarePartitions declare it first", broker.ErrNotFound, ps.queue.Name)
	default:
		return err
	}
}

// source completes ps, once the Consumer has its Runner.
func (ps *partitions) source() engine.Source {
	c := ps.c
	ps.stopping, ps.gained, ps.owned = make(chan struct{}), make(chan struct{}, 1), map[int]*ownedPartition{}
	if most := c.limits.Max * ps.queue.Count; c.cfg.Pool == nil && c.cfg.slots() > most {
		c.log.Warn("the windows of all partitions hold too few messages for the workers; raise Config.Prefetch, in every replica", "messages", most)
	}
	ps.noteTurns = semaphore.NewWeighted(maxNoteCalls)
	ps.stopped, ps.stop = context.WithCancel(context.Background())
	ps.group = group.New(group.Config{Conn: c.conn, Log: c.log, Name: ps.queue.Name, Partitions: ps.queue.Count, Own: ps.own})
	return ps
}

func (ps *partitions) Start() {
	go ps.followRunner()
	go ps.countBacklogs()
}

// followRunner joins the group, and gives all partitions up during a pause. It does so
// at the start of the shutdown too, so that each goes as soon as its own handlers have finished.
func (ps *partitions) followRunner() {
	r := ps.c.runner
	for open := ps.c.remote.AwaitCheck(r.Closing()) == nil; open; {
		paused, changed := r.Paused()
		if paused {
			ps.group.SetOnly([]int{})
		} else {
			ps.group.SetOnly(nil)
		}
		ps.group.Start()
		open = chans.Await(changed, r.Closing().Done())
	}
	ps.group.SetOnly([]int{})
}

// own consumes partition i until ctx ends, and then hands it over.
func (ps *partitions) own(ctx context.Context, i int) {
	p := newOwnedPartition(ps, i)
	defer p.end()
	if ps.c.runner.Add(p) != nil {
		return
	}
	ps.mu.Lock()
	ps.owned[i] = p
	ps.mu.Unlock()
	chans.Signal(ps.gained)

	var err error
	for ctx != nil {
		<-ctx.Done()
		ctx, err = p.handOver()
	}
	ps.c.runner.Remove(p)
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if delete(ps.owned, i); ps.err == nil && ps.c.closing() {
		ps.err = err
	}
}

func (ps *partitions) Stop(ctx context.Context) error {
	close(ps.stopping)
	ps.group.Close(ctx)
	ps.stop()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.err == nil && len(ps.owned) > 0 {
		return errNoAnswer
	}
	return ps.err
}

func (ps *partitions) list() []*ownedPartition {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Collect(maps.Values(ps.owned))
}

// Report implements engine.Source. Each partition has a Report of its own, which outranks Standby.
func (ps *partitions) Report() engine.Report {
	status := ps.group.Status()
	switch err := ps.c.conn.Consume.Err(); {
	case err != nil:
		return engine.Report{State: health.Reconnecting, Err: err}
	case !status.Placed, status.Owned > len(ps.list()):
		return engine.Report{State: health.Subscribing}
	case status.Owned > 0:
		return engine.Report{State: health.Subscribed, Err: status.Err}
	}
	return engine.Report{State: health.Standby, Reason: engine.Reasonf("standby", "other members have all %d partitions", ps.queue.Count)}
}

func (ps *partitions) explain(s *health.Status) {
	if s.State != health.Closed {
		status := ps.group.Status()
		s.Group = &status.Group
	}
}
