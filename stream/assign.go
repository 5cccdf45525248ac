package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/offset"
)

var (
	// ErrUnknownPartition means that the stream has no partition of that number,
	// or that it is not assigned to the Reader that should move or give it up.
	ErrUnknownPartition = errors.New("unknown partition")

	// ErrLastPartition means that Unassign would leave the Reader with none.
	ErrLastPartition = errors.New("a Reader needs at least one partition; close it instead")
)

// An assignment is the partitions that a Reader has.
type assignment struct {
	reserved  *link.Reservation   // their channels
	changing  *semaphore.Weighted // held during a move, or a change of partitions
	recreated map[int]int64       // by partition, stored positions in a stream that New found missing; changing guards it

	mu         sync.Mutex
	partitions []*partition // in order; replaced, never changed
}

func (r *Reader) partitions() []*partition {
	r.assigned.mu.Lock()
	defer r.assigned.mu.Unlock()
	return r.assigned.partitions
}

func sources(partitions []*partition) (all []engine.Source) {
	for _, p := range partitions {
		all = append(all, p)
	}
	return all
}

// channelsFor returns the channels that it takes to read n partitions.
func (r *Reader) channelsFor(n int) link.Need {
	need := link.Need{Consume: n}
	if r.cfg.Group != "" {
		need.Consume *= 2 // each has a lock
	}
	if !r.cfg.auto() {
		need.Publish = 1 // for dead letters
	}
	return need
}

// reserveMore reserves the channels for n partitions in all.
func (r *Reader) reserveMore(ctx context.Context, n int) error {
	if r.membership != nil {
		return r.membership.resize(ctx, r.channelsFor(n))
	}
	return r.assigned.reserved.Resize(ctx, r.channelsFor(n))
}

// assignInitial prepares the partitions of Config.Assign, or all of them.
func (r *Reader) assignInitial(ctx context.Context) (err error) {
	a, numbers := &r.assigned, slices.Compact(slices.Sorted(slices.Values(r.cfg.Assign)))
	for i := 0; len(r.cfg.Assign) == 0 && i < len(r.layout.streams); i++ {
		numbers = append(numbers, i)
	}
	if a.reserved, err = r.conn.Reserve(ctx, r.channelsFor(len(numbers))); err != nil {
		return err
	}
	a.changing, a.recreated = semaphore.NewWeighted(1), map[int]int64{}
	for _, n := range r.layout.missingAtOpen {
		if position, found, err := r.positions.table.Read(ctx, r.layout.streams[n], offset.StoreOnly); err != nil {
			return err
		} else if found {
			a.recreated[n] = position
		}
	}
	a.partitions, err = r.newPartitions(ctx, numbers)
	return err
}

// Assign adds partitions to those that the Reader reads, or in a group can be
// given. Each starts at its stored position, or else at Config.From. One that is
// already assigned is left as it is.
func (r *Reader) Assign(ctx context.Context, partitions ...int) error {
	return r.changeAssignment(ctx, func(ctx context.Context) error {
		assigned := r.partitions()
		added, err := r.newPartitions(ctx, slices.DeleteFunc(slices.Clone(partitions), func(n int) bool {
			return slices.ContainsFunc(assigned, func(p *partition) bool { return p.number == n })
		}))
		if err == nil {
			err = r.reserveMore(ctx, len(assigned)+len(added))
		}
		if err != nil {
			return err
		}
		defer r.membership.offer()
		r.assigned.mu.Lock() // so that a shutdown finds every partition that has started
		defer r.assigned.mu.Unlock()
		if err = r.runner.Add(sources(added)...); err == nil {
			r.assigned.partitions = slices.SortedFunc(slices.Values(slices.Concat(assigned, added)), func(a, b *partition) int { return a.number - b.number })
		}
		return err
	})
}

// Unassign stops reading partitions, stores their positions, and then lets
// another member of the group have them. Their Envelopes go stale, so whoever is
// next repeats those that had no verdict. If the error comes from the Store,
// they are given up all the same.
//
// With Config.Key, the next reader must not start a key that is still being handled. A
// member of a group keeps the lock until those Envelopes have finished, and
// returns without waiting. With no group, Unassign itself waits for the handlers
// of Run. Either lasts up to Config.Drain. A handler that calls Unassign should
// pass context.WithoutCancel of its own context: that call does not wait.
func (r *Reader) Unassign(ctx context.Context, partitions ...int) error {
	var left []*partition
	err := r.changeAssignment(ctx, func(ctx context.Context) error {
		if len(partitions) == 0 {
			return nil
		}
		leaving, err := r.assignedPartitions(partitions)
		if err != nil {
			return err
		}
		staying := slices.DeleteFunc(slices.Clone(r.partitions()), func(p *partition) bool { return slices.Contains(leaving, p) })
		if len(staying) == 0 {
			return ErrLastPartition
		}
		err = r.stopReading(ctx, leaving)
		var stops sync.WaitGroup
		for _, p := range leaving {
			stops.Go(func() { p.unassign(ctx) })
		}
		stops.Wait()
		_ = r.assigned.reserved.Resize(ctx, r.channelsFor(len(staying))) // shrinking never fails
		defer r.membership.offer()
		r.assigned.mu.Lock()
		defer r.assigned.mu.Unlock()
		r.assigned.partitions, left = staying, leaving
		return err
	})
	if r.cfg.Group == "" && r.runner.Running() && ctx.Value(handlerKey{r}) == nil {
		if unfinished := r.awaitKeys(ctx, left...); unfinished != nil {
			return errors.Join(err, fmt.Errorf("stream: unassigned, but %w", unfinished))
		}
	}
	return err
}

// stopReading ends the reading of partitions permanently, and stores their positions. They keep their locks.
func (r *Reader) stopReading(ctx context.Context, partitions []*partition) error {
	for _, p := range partitions {
		p.stopReading()
	}
	err := r.positions.commit(ctx)
	for _, p := range partitions {
		p.mu.Lock()
		if p.known.unstored {
			err = errors.Join(err, fmt.Errorf("%w before the last position in %q was stored, so some messages will be read again", errLockLost, p.name))
		}
		p.mu.Unlock()
		if r.cfg.Group != "" {
			r.positions.table.Remove(p.name)
		}
	}
	return err
}

// newPartitions finds where each starts: at its stored position, or else at Config.From.
func (r *Reader) newPartitions(ctx context.Context, numbers []int) ([]*partition, error) {
	if err := r.checkNumbers(numbers); err != nil {
		return nil, err
	}
	var all, fresh []*partition
	for _, n := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		p := &partition{r: r, number: n, name: r.layout.streams[n], gaps: gapHistory{missingAt: -1}, window: windowSize{count: r.window.Min}, changed: make(chan struct{}), turns: make(chan *turn)}
		p.known = knownPosition{initial: -1, stored: unknown, reached: unknown}
		position, found, err := r.positions.table.Read(ctx, p.name, offset.MemoryFirst)
		if err != nil {
			return nil, err
		}
		if all = append(all, p); !found {
			fresh = append(fresh, p)
		} else if stored, ok := r.assigned.recreated[n]; ok && stored == position {
			p.gaps.missingAt = position
		}
	}
	starts, err := r.locate(ctx, r.cfg.From, fresh)
	for i, p := range fresh {
		p.known.initial = starts[i]
	}
	if err == nil {
		maps.DeleteFunc(r.assigned.recreated, func(n int, _ int64) bool { return slices.Contains(numbers, n) })
	}
	return all, err
}

func (r *Reader) checkNumbers(numbers []int) error {
	for _, n := range numbers {
		if n < 0 || n >= len(r.layout.streams) {
			return fmt.Errorf("%w: %q has no partition %d; use 0 to %d", ErrUnknownPartition, r.cfg.Stream, n, len(r.layout.streams)-1)
		}
	}
	return nil
}

// A handlerKey marks the contexts of one Reader's handlers. A handler must not wait for itself in Unassign.
type handlerKey struct{ r *Reader }

// assignedPartitions returns the assigned partitions with these numbers, or all for none.
func (r *Reader) assignedPartitions(numbers []int) ([]*partition, error) {
	assigned := r.partitions()
	if err := r.checkNumbers(numbers); err != nil || len(numbers) == 0 {
		return assigned, err
	}
	for _, n := range numbers {
		if !slices.ContainsFunc(assigned, func(p *partition) bool { return p.number == n }) {
			return nil, fmt.Errorf("%w: this Reader has not been assigned partition %d", ErrUnknownPartition, n)
		}
	}
	return slices.DeleteFunc(slices.Clone(assigned), func(p *partition) bool { return !slices.Contains(numbers, p.number) }), nil
}

// changeAssignment runs f, one call at a time, with a context that also ends at shutdown.
func (r *Reader) changeAssignment(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := withCancelOn(ctx, r.runner.Closing())
	defer cancel()
	err := r.assigned.changing.Acquire(ctx, 1)
	if err == nil {
		defer r.assigned.changing.Release(1)
		if err = r.runner.Closing().Err(); err == nil {
			err = f(ctx)
		}
	}
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(r.runner.Closing()), fmt.Errorf("stream: %w", err))
}
