package stream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/permanent"
	"github.com/ackq/ackq/offset"
)

// storeTimeout limits a call of the Store, so that one that hangs is reported.
const storeTimeout = 10 * time.Second

// positions keeps a Reader's positions, and saves them in the Store.
type positions struct {
	r        *Reader
	store    *observedStore
	table    *offset.Table
	flushDue chan struct{} // asks for a flush

	// For Status.
	err                     atomic.Pointer[error] // of the latest flush
	flushWaits, commitWaits waitTimer
}

func newPositions(r *Reader) *positions {
	store := &observedStore{store: r.cfg.Store, factsByStream: map[string]hook.StoreFacts{}, savesToRow: map[string]bool{}}
	pos := &positions{r: r, store: store, table: offset.NewTable(nil, r.cfg.Group), flushDue: make(chan struct{}, 1)}
	if r.cfg.Group != "" {
		pos.table = offset.NewTable(fencedStore{store, r}, r.cfg.Group)
	} else if r.cfg.Store != nil {
		pos.table = offset.NewTable(store, r.cfg.Group)
	}
	pos.err.Store(new(error))
	return pos
}

// flushLoop stores positions by interval and on request, until ctx ends.
func (pos *positions) flushLoop(ctx context.Context) {
	ticks := time.NewTicker(pos.r.cfg.FlushInterval)
	defer ticks.Stop()
	for pauses := link.NewBackOff(); ; {
		select {
		case <-ticks.C:
		case <-pos.flushDue:
		case <-ctx.Done():
			return
		}
		if err := pos.flush(ctx); err == nil {
			pauses.Reset()
		} else if ctx.Err() == nil {
			pos.r.log.Warn("cannot store positions; trying again", "error", err)
			link.SleepBackOff(ctx, pauses)
			chans.Signal(pos.flushDue)
		}
	}
}

// flush stores every position that has changed, in one try.
func (pos *positions) flush(ctx context.Context) error {
	type snapshot struct {
		pass                *pass
		position, completed int64
	}
	var snapshots []snapshot
	for _, p := range pos.r.partitions() {
		p.mu.Lock() // so that no move comes between reading a position and setting it
		if ps := p.pass; ps != nil {
			position, completed := ps.progress()
			pos.table.Set(p.name, position)
			snapshots = append(snapshots, snapshot{ps, position, completed})
		}
		p.mu.Unlock()
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	endWait := pos.flushWaits.begin()
	err := pos.table.Persist(limited)
	endWait()
	if ctx.Err() == nil || err == nil {
		pos.err.Store(&err)
		pos.r.stats.Note(err)
	}
	if err != nil {
		return err
	}
	for _, at := range snapshots {
		p := at.pass.p
		p.mu.Lock()
		if p.pass == at.pass { // or what was stored may be another pass's
			at.pass.setStored(at.position, at.completed)
			p.known.stored = at.position
		}
		p.mu.Unlock()
	}
	return nil
}

// commit flushes, with up to Config.CommitAttempts tries.
func (pos *positions) commit(ctx context.Context) error {
	for attempt, pauses := 1, link.NewBackOff(); ; attempt++ {
		err := pos.flush(ctx)
		switch {
		case err == nil:
			return nil
		case permanent.Is(err):
			// Not wrapped: a handler that returned it would dead-letter a good message.
			return fmt.Errorf("stream: store positions: %w", errors.Unwrap(permanent.Find(err)))
		case attempt == pos.r.cfg.CommitAttempts:
			return fmt.Errorf("stream: after %d attempts: %w", attempt, err)
		case !link.SleepBackOff(ctx, pauses):
			return fmt.Errorf("stream: %w (%w)", ctx.Err(), err)
		}
	}
}
