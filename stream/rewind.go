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

// maxParallelQueries is how many partitions are asked for their bounds at once.
const maxParallelQueries = 8

// planPollInterval is how often a move asks who has a partition, while the group has given it to nobody.
const planPollInterval = 10 * time.Millisecond

// ErrStandby means that another member of the group is reading a partition, or
// is about to, so this one cannot move its position.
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
// A member of a group can move only the partitions that it has, and gets [ErrStandby]
// for the others. [Reader.Progress] says which it is reading. Before Run or Next,
// it asks the group only for the partitions to move, and takes none from another member.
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
		if err := r.membership.claimToMove(ctx, moving); err != nil {
			return err
		}
		if err := awaitReading(ctx, moving); err != nil {
			return err
		}
		var passes []*pass
		positions, err := r.locate(ctx, to, moving)
		if err != nil {
			return err
		}
		if err := awaitReading(ctx, moving); err != nil { // a handover may have begun meanwhile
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
		if r.cfg.Group != "" && slices.ContainsFunc(passes, func(ps *pass) bool { return ps.storedCount() < 0 }) {
			return fmt.Errorf("%w before the move was stored; call it again", errLockLost)
		}
		return nil
	})
}

func awaitReading(ctx context.Context, partitions []*partition) error {
	for _, p := range partitions {
		if err := p.whenReading(ctx, func() {}); err != nil {
			return err
		}
	}
	return nil
}

func (p *partition) standbyErr() error {
	return fmt.Errorf("%w: %q; move it there, or stop that member first", ErrStandby, p.name)
}

// whenReading calls f, with mu held, once the partition is being read.
func (p *partition) whenReading(ctx context.Context, f func()) error {
	for {
		p.mu.Lock()
		reading, why, changed := p.pass != nil && !p.leaving, p.err, p.changed
		standby, awaitsTurn := p.leaving || p.inTurn && p.state == health.Standby, p.r.membership != nil && !p.inTurn
		if reading {
			f()
		}
		p.mu.Unlock()
		var askAgain <-chan time.Time
		if awaitsTurn {
			standby, askAgain = p.r.membership.anotherHas(p.number), time.After(planPollInterval)
		}
		if reading {
			return nil
		} else if standby {
			return p.standbyErr()
		}
		select {
		case <-changed:
		case <-askAgain:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), why)
		}
	}
}

// locate returns the position of a point in each partition.
func (r *Reader) locate(ctx context.Context, at Point, partitions []*partition) ([]int64, error) {
	positions := make([]int64, len(partitions))
	queries, ctx := errgroup.WithContext(ctx)
	queries.SetLimit(maxParallelQueries)
	for i, p := range partitions {
		queries.Go(func() (err error) {
			positions[i], err = link.Lookup(ctx, r.conn.Consume, func(s *link.Session) (int64, error) { return at.locate(ctx, r.prober, s, p.name) })
			return err
		})
	}
	return positions, queries.Wait()
}
