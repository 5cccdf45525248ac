package stream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/permanent"
	"github.com/ackq/ackq/offset"
)

// storeTimeout keeps a Store that hangs from going unreported.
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
	store := watchStore(r.cfg.Store)
	t := &positions{r: r, store: store, table: store.table(r.cfg.Group), flushDue: make(chan struct{}, 1)}
	t.err.Store(new(error))
	return t
}

// flushLoop stores positions by interval and on request, until ctx ends.
func (t *positions) flushLoop(ctx context.Context) {
	ticks := time.NewTicker(t.r.cfg.FlushInterval)
	defer ticks.Stop()
	for pauses := link.NewBackOff(); ; {
		select {
		case <-ticks.C:
		case <-t.flushDue:
		case <-ctx.Done():
			return
		}
		if err := t.flush(ctx); err == nil {
			pauses.Reset()
		} else if ctx.Err() == nil {
			t.r.log.Warn("cannot store positions; trying again", "error", err)
			link.SleepBackOff(ctx, pauses)
			engine.Signal(t.flushDue)
		}
	}
}

// flush stores every position that has changed, in one try.
func (t *positions) flush(ctx context.Context) error {
	type reading struct {
		pass             *pass
		position, passed int64
	}
	var readings []reading
	for _, p := range t.r.partitions() {
		p.mu.Lock() // so that no move comes between reading a position and setting it
		if ps := p.pass; ps != nil {
			position, passed := ps.progress()
			t.table.Set(p.name, position)
			readings = append(readings, reading{ps, position, passed})
		}
		p.mu.Unlock()
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	saved := t.flushWaits.begin()
	err := t.table.Persist(limited)
	saved()
	if ctx.Err() == nil || err == nil {
		t.err.Store(&err)
		t.r.stats.Note(err)
	}
	if err != nil {
		return err
	}
	for _, at := range readings {
		p := at.pass.p
		p.mu.Lock()
		if p.pass == at.pass { // or what was stored may be another pass's
			at.pass.setStored(at.passed)
			p.known.stored = &at.position
		}
		p.mu.Unlock()
	}
	return nil
}

// commit flushes, and tries again after a failure that may pass.
func (t *positions) commit(ctx context.Context) error {
	for attempt, pauses := 1, link.NewBackOff(); ; attempt++ {
		err := t.flush(ctx)
		switch {
		case err == nil:
			return nil
		case permanent.Is(err):
			// Not wrapped: a handler that returned it would dead-letter a good message.
			return fmt.Errorf("stream: store positions: %w", errors.Unwrap(permanent.Find(err)))
		case attempt == t.r.cfg.CommitAttempts:
			return fmt.Errorf("stream: after %d attempts: %w", attempt, err)
		case !link.SleepBackOff(ctx, pauses):
			return fmt.Errorf("stream: %w (%w)", ctx.Err(), err)
		}
	}
}
