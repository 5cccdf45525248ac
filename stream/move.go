package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/link"
)

// maxParallelQueries is how many partitions are looked into at once.
const maxParallelQueries = 8

// ErrStandby means that another member of the group is reading a partition, so
// this one cannot move its position.
var ErrStandby = errors.New("another member of the group has the partition")

// Seek is [Reader.Rewind] to a time. See [AtTime] for how exact that is.
func (r *Reader) Seek(ctx context.Context, t time.Time, partitions ...int) error {
	return r.Rewind(ctx, AtTime(t), partitions...)
}

// Rewind moves these partitions, or with none named all that are assigned, to a
// point, backwards or forwards, and stores their new positions. Their Envelopes
// go stale: once it returns, nothing from before the move is handed out, and no
// verdict on it counts. It does not wait for handlers, so one may call it, with
// a context other than its own, which the move ends.
//
// If the error comes from the Store, the move has happened, and the Reader
// keeps trying to store it for as long as it has the partition.
func (r *Reader) Rewind(ctx context.Context, to Point, partitions ...int) error {
	return r.changeAssignment(ctx, func(ctx context.Context) error {
		moving, err := r.assignedPartitions(partitions)
		if err != nil {
			return err
		}
		r.runner.Start()
		for _, p := range moving {
			if err := p.whenReading(ctx, func() {}); err != nil {
				return err
			}
		}
		var passes []*pass
		positions, err := r.locate(ctx, to, moving)
		if err != nil {
			return err
		}
		for i, p := range moving {
			if err := p.whenReading(ctx, func() { p.beginPass(positions[i]); passes = append(passes, p.pass) }); err != nil {
				return err
			}
		}
		if err := r.positions.commit(ctx); err != nil {
			return err
		}
		if r.cfg.Group != "" && slices.ContainsFunc(passes, func(ps *pass) bool { return !ps.isStartStored() }) {
			return fmt.Errorf("%w before the move was stored; call it again", errLockLost)
		}
		return nil
	})
}

// changeAssignment runs f, one at a time, with a context that also ends at shutdown.
func (r *Reader) changeAssignment(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.runner.Closing(), cancel)()
	var err error
	select {
	case r.assigned.changing <- struct{}{}:
		defer func() { <-r.assigned.changing }()
		if err = r.runner.Closing().Err(); err == nil {
			err = f(ctx)
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case err == nil:
		return nil
	case r.runner.Closing().Err() != nil:
		return context.Cause(r.runner.Closing())
	}
	return fmt.Errorf("stream: %w", err)
}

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

// locate returns the position of a point in each partition.
func (r *Reader) locate(ctx context.Context, at Point, partitions []*partition) ([]int64, error) {
	positions := make([]int64, len(partitions))
	surveys, ctx := errgroup.WithContext(ctx)
	surveys.SetLimit(maxParallelQueries)
	for i, p := range partitions {
		surveys.Go(func() (err error) {
			positions[i], err = link.Lookup(ctx, r.conn.Consume, func(s *link.Session) (int64, error) { return at.locate(ctx, r.prober, s, p.name) })
			return err
		})
	}
	return positions, surveys.Wait()
}

// whenReading calls f, with mu held, once the partition is being read.
func (p *partition) whenReading(ctx context.Context, f func()) error {
	for {
		p.mu.Lock()
		held, state, why, changed := p.pass != nil, p.state, p.err, p.changed
		if held {
			f()
		}
		p.mu.Unlock()
		if held {
			return nil
		} else if state == health.Standby {
			return fmt.Errorf("%w: %q; move it there, or stop that member first", ErrStandby, p.name)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), why)
		}
	}
}
