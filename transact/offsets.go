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
)

// Offsets returns a store of stream positions in the same database. With it, or a
// type that wraps it, as a stream.Reader's Store, [Store.Wrap] commits the position too.
func (s *Store) Offsets() offset.Store { return offsets{s.db, s.sql} }

type offsets struct {
	db  *sql.DB
	sql *statements
}

func (o offsets) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Row = hook.Row{DB: o.db, Group: group, Stream: stream} })
	err = o.db.QueryRowContext(ctx, o.sql.loadPosition, group, stream).Scan(&position)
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
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Row.DB = o.db })
	err := inTx(ctx, o.db, o.sql.dialect, func(tx *sql.Tx) error {
		for _, stream := range slices.Sorted(maps.Keys(positions)) { // a fixed order prevents deadlocks
			if _, err := tx.ExecContext(ctx, o.sql.savePosition, group, stream, positions[stream]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("transact: %w", err)
	}
	return nil
}
