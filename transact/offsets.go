package transact

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/transact/internal/driver"
)

// Offsets returns a store of stream positions in the same database. With it, or a
// type that wraps it, as a stream.Reader's Store, [Store.Wrap] commits the position too.
func (s *Store) Offsets() offset.Store { return offsets{s.db, s.sql} }

type offsets struct {
	db  driver.DB
	sql *statements
}

func (o offsets) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Row = hook.Row{DB: o.db.Native(), Group: group, Stream: stream} })
	err = query(ctx, o.db, o.sql.loadPosition, group, stream).scanOne(&position)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, fmt.Errorf("transact: %w", err)
	}
	return position, true, nil
}

// Save uses a transaction even for one row. A write that times out is then rolled
// back or keeps the row locked, so it cannot overwrite a later Save.
func (o offsets) Save(ctx context.Context, group string, positions map[string]int64) error {
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Row.DB = o.db.Native() })
	var err error
	if fence := hook.FenceOf(ctx); fence != nil {
		err = o.saveFenced(ctx, fence, group, positions)
	} else {
		err = o.eachInTx(ctx, positions, func(tx driver.Querier, stream string) error {
			_, err := tx.Exec(ctx, o.sql.savePosition, group, stream, positions[stream])
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("transact: %w", err)
	}
	return nil
}

// saveFenced raises positions at once. It lowers one only from a value that the row had before the
// member's lock was confirmed. So it cannot overwrite a later owner's, however late it arrives.
func (o offsets) saveFenced(ctx context.Context, fence hook.Fence, group string, positions map[string]int64) error {
	higher := map[string]int64{}
	err := o.eachInTx(ctx, positions, func(tx driver.Querier, stream string) error {
		if _, err := tx.Exec(ctx, o.sql.raisePosition, group, stream, positions[stream]); err != nil {
			return err
		}
		var stored int64
		err := query(ctx, tx, o.sql.loadPosition, group, stream).scanOne(&stored)
		if stored > positions[stream] && !fence.HasRead(stream, stored) {
			higher[stream] = stored
		}
		return err
	})
	if err != nil || len(higher) == 0 {
		return err
	}
	if err := fence.Confirm(ctx); err != nil { // with no row locked, since the broker may not answer
		return err
	}
	return o.eachInTx(ctx, higher, func(tx driver.Querier, stream string) error {
		n, err := tx.Exec(ctx, o.sql.lowerPosition, positions[stream], group, stream, higher[stream])
		if err == nil && n == 0 {
			return fmt.Errorf("another member has changed the position in %q", stream)
		}
		return err
	})
}

// eachInTx calls f for each stream in one transaction. A fixed order prevents deadlocks.
func (o offsets) eachInTx(ctx context.Context, byStream map[string]int64, f func(tx driver.Querier, stream string) error) error {
	return inTx(ctx, o.db, func(tx driver.Querier) error {
		for _, stream := range slices.Sorted(maps.Keys(byStream)) {
			if err := f(tx, stream); err != nil {
				return err
			}
		}
		return nil
	})
}
