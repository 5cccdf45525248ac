package transact

import (
	"context"
	"iter"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact/internal/driver"
)

// onDriver is the Store as package pgxstore uses it. It replaces the methods that name a *sql.Tx.
type onDriver struct{ *Store }

func (s onDriver) Wrap(in Inbox, h driver.Handler) envelope.Handler { return s.wrap(in, h) }

func (s onDriver) Enqueue(ctx context.Context, tx driver.Querier, out Outgoing) error {
	return s.enqueue(ctx, tx, out)
}

func (s onDriver) Cancel(ctx context.Context, tx driver.Querier, key string) (bool, error) {
	return s.cancel(ctx, tx, key)
}

func (s onDriver) Reschedule(ctx context.Context, tx driver.Querier, key string, notBefore time.Time) (bool, error) {
	return s.reschedule(ctx, tx, key, notBefore)
}

func (s onDriver) Scheduled(ctx context.Context, tx driver.Querier, key string) iter.Seq2[*Outgoing, error] {
	return s.scheduled(ctx, tx, key)
}
