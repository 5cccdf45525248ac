package transact

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/transact/internal/driver"
)

// Wake makes this Store's relay poll the outbox now, and often for a short time.
// Enqueue and a [Handler]'s commit do that. Call it after the commit of a
// transaction of your own that went on for long after Enqueue.
func (s *Store) Wake() { chans.Signal(s.wake) }

// wakeAfter has a relay look for what q has written.
func (s *Store) wakeAfter(ctx context.Context, q driver.Querier) error {
	if own := sessionOf(ctx, q); own == nil {
		s.Wake() // the time of the commit is unknown, so the relay polls often for a while
	} else if own.enqueued.Store(true); own.store.relays.Load() > 0 {
		return nil // the commit wakes that relay, and the others can sleep on
	}
	if n, ok := s.db.(driver.Notifier); ok {
		if err := n.Notify(ctx, q); err != nil {
			return fmt.Errorf("transact: notify the relays: %w", err)
		}
	}
	return nil
}

// listen passes on the notifications of other processes, if the driver has them, until ctx ends.
func (r *relay) listen(ctx context.Context) {
	n, ok := r.db.(driver.Notifier)
	if !ok {
		return
	}
	for pauses := link.NewBackOff(); ; {
		err := n.Listen(ctx, func() {
			pauses.Reset()
			chans.Signal(r.notified)
		})
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, driver.ErrBehindPooler):
			r.log.Info("the relay only polls; to have it woken, give its Store a pool that connects to PostgreSQL directly", "reason", err, "poll_interval", r.cfg.PollInterval)
			return
		}
		r.log.Warn("the relay cannot listen for notifications, so it only polls; trying again", "error", err)
		link.SleepBackOff(ctx, pauses)
	}
}
