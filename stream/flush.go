package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/permanent"
)

// storeTimeout keeps a Store that hangs from going unreported.
const storeTimeout = 10 * time.Second

// keepFlushing stores positions by interval and on request, until the shutdown takes over.
func (r *Reader) keepFlushing() {
	defer r.dispatch.Announce(r.Status)()
	defer context.AfterFunc(r.conn.Context(), func() { r.stop(errConnClosed) })()
	ctx, ticks := r.life.flushing, time.NewTicker(r.cfg.FlushInterval)
	defer ticks.Stop()
	for pauses := link.NewBackOff(); ; {
		select {
		case <-ticks.C:
		case <-r.due:
		case <-ctx.Done():
			return
		}
		if err := r.flush(ctx); err == nil {
			pauses.Reset()
		} else if ctx.Err() == nil {
			r.log.Warn("cannot store positions; trying again", "error", err)
			link.Pause(ctx, pauses)
			signal(r.due)
		}
	}
}

// flush stores every position that has changed, in one try.
func (r *Reader) flush(ctx context.Context) error {
	type reading struct {
		pass             *pass
		position, passed int64
	}
	var readings []reading
	for _, p := range r.assigned() {
		p.mu.Lock() // so that no move comes between reading a position and setting it
		if ps := p.pass; ps != nil {
			position, passed := ps.progress()
			r.table.Set(p.name, position)
			readings = append(readings, reading{ps, position, passed})
		}
		p.mu.Unlock()
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	saved := r.flushWaits.begin()
	err := r.table.Persist(limited)
	saved()
	if ctx.Err() == nil || err == nil {
		r.mu.Lock()
		r.storeErr = err
		r.mu.Unlock()
		r.dispatch.Note(err)
	}
	if err != nil {
		return err
	}
	for _, at := range readings {
		p := at.pass.p
		p.mu.Lock()
		if p.pass == at.pass { // or what was stored may be another pass's
			at.pass.noteStored(at.passed)
			p.saved = &at.position
		}
		p.mu.Unlock()
	}
	return nil
}

// commit flushes, and tries again after a failure that may pass.
func (r *Reader) commit(ctx context.Context) error {
	for attempt, pauses := 1, link.NewBackOff(); ; attempt++ {
		err := r.flush(ctx)
		switch {
		case err == nil:
			return nil
		case permanent.Is(err):
			// Not wrapped: a handler that returned it would dead-letter a good message.
			return fmt.Errorf("stream: store positions: %w", errors.Unwrap(permanent.Find(err)))
		case attempt == r.cfg.CommitAttempts:
			return fmt.Errorf("stream: after %d attempts: %w", attempt, err)
		case !link.Pause(ctx, pauses):
			return fmt.Errorf("stream: %w (%w)", ctx.Err(), err)
		}
	}
}
