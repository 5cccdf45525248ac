package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ackq/ackq/offset"
)

var (
	// ErrUnknownPartition means that the stream has no partition of that number,
	// or that it is not assigned to the Reader that should move or give it up.
	ErrUnknownPartition = errors.New("unknown partition")

	// ErrLastPartition means that Unassign would leave the Reader with none.
	ErrLastPartition = errors.New("a Reader needs at least one partition; close it instead")
)

// Assign adds partitions to those that the Reader reads, or in a group stands by
// for. Each starts at its stored position, or else at Config.From. One that is
// already assigned is left as it is.
func (r *Reader) Assign(ctx context.Context, partitions ...int) error {
	return r.steering(ctx, func(ctx context.Context) error {
		assigned := r.assigned()
		added, err := r.prepare(ctx, slices.DeleteFunc(slices.Clone(partitions), func(n int) bool {
			return slices.ContainsFunc(assigned, func(p *partition) bool { return p.number == n })
		}))
		if err == nil {
			err = r.reserved.Resize(ctx, r.need(len(assigned)+len(added)))
		}
		if err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if err := r.life.open.Err(); err != nil {
			return err
		}
		r.partitions = slices.SortedFunc(slices.Values(slices.Concat(assigned, added)), func(a, b *partition) int { return a.number - b.number })
		for _, p := range added {
			if r.started {
				p.start()
			}
		}
		return nil
	})
}

// Unassign stops reading partitions, stores their positions, and then lets
// another member of the group have them. Their Envelopes go stale, so whoever is
// next repeats those that had no verdict. If the error comes from the Store,
// they are given up all the same.
//
// With Config.Key, the next reader must not start a key that is still in hand. A
// member of a group keeps the lock until those Envelopes have finished, and
// returns without waiting. With no group, Unassign itself waits for the handlers
// of Run. Either lasts up to Config.Drain. A handler that calls Unassign should
// pass context.WithoutCancel of its own context: that call does not wait.
func (r *Reader) Unassign(ctx context.Context, partitions ...int) error {
	var left []*partition
	err := r.steering(ctx, func(ctx context.Context) error {
		if len(partitions) == 0 {
			return nil
		}
		leaving, err := r.pick(partitions)
		if err != nil {
			return err
		}
		staying := slices.DeleteFunc(slices.Clone(r.assigned()), func(p *partition) bool { return slices.Contains(leaving, p) })
		if len(staying) == 0 {
			return ErrLastPartition
		}
		defer r.releaseUnassigned(ctx)
		err = r.leave(ctx, leaving)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.partitions, left = staying, leaving
		return err
	})
	if r.cfg.Group == "" && r.running.Load() && !r.calledByHandler(ctx) {
		if unfinished := r.awaitKeys(ctx, left...); unfinished != nil {
			return errors.Join(err, fmt.Errorf("stream: unassigned, but %w", unfinished))
		}
	}
	return err
}

// leave ends the reading of partitions: positions first, and only then the locks.
func (r *Reader) leave(ctx context.Context, partitions []*partition) error {
	for _, p := range partitions {
		p.retire()
	}
	err := r.commit(ctx)
	var running []*partition
	r.mu.Lock()
	for _, p := range partitions {
		p.mu.Lock()
		if p.unsaved {
			err = errors.Join(err, fmt.Errorf("%w before the last position in %q was stored, so some messages will be read again", errLockLost, p.name))
		}
		p.mu.Unlock()
		if r.cfg.Group != "" {
			r.table.Remove(p.name)
		}
		switch {
		case p.done == nil:
		case r.cfg.Group != "" && r.life.open.Err() == nil && p.hasKeysInHand():
			p.releaseLater()
		default:
			p.cancel()
			running = append(running, p)
		}
	}
	r.mu.Unlock()
	for _, p := range running {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	return err
}

// prepare returns new partitions, each with a place to start.
func (r *Reader) prepare(ctx context.Context, numbers []int) ([]*partition, error) {
	if err := r.checkNumbers(numbers); err != nil {
		return nil, err
	}
	var all, fresh []*partition
	for _, n := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		p := &partition{r: r, number: n, name: r.layout.stream(n), origin: -1, void: -1, window: r.window(0), changed: make(chan struct{})}
		position, found, err := r.table.Read(ctx, p.name, offset.MemoryFirst)
		if err != nil {
			return nil, err
		}
		if all = append(all, p); !found {
			fresh = append(fresh, p)
		} else if void, ok := r.voids[n]; ok && void == position {
			p.void = position
		}
	}
	origins, err := r.locate(ctx, r.cfg.From, fresh)
	for i, p := range fresh {
		p.origin = origins[i]
	}
	if err == nil {
		maps.DeleteFunc(r.voids, func(n int, _ int64) bool { return slices.Contains(numbers, n) })
	}
	return all, err
}

// noteVoids looks for positions in the streams that New has just made.
func (r *Reader) noteVoids(ctx context.Context) error {
	r.voids = map[int]int64{}
	for _, n := range r.layout.made {
		if position, found, err := r.table.Read(ctx, r.layout.stream(n), offset.StoreOnly); err != nil {
			return err
		} else if found {
			r.voids[n] = position
		}
	}
	return nil
}

func (r *Reader) checkNumbers(numbers []int) error {
	for _, n := range numbers {
		if n < 0 || n >= r.layout.count() {
			return fmt.Errorf("%w: %q has no partition %d; use 0 to %d", ErrUnknownPartition, r.cfg.Stream, n, r.layout.count()-1)
		}
	}
	return nil
}

func (r *Reader) assigned() []*partition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.partitions
}
