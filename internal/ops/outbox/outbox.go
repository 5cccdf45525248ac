// Package outbox is what an operator can do with an outbox: count it, cancel its scheduled messages,
// and read, retry or discard its undeliverable ones. The command and the console share it.
package outbox

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/ackq/ackq/transact"
)

// An Outbox is the outbox of one database.
type Outbox struct {
	store   *transact.Store
	timeout time.Duration
}

// New returns the Outbox of store. The timeout is for each answer of the database, so a long operation can take longer.
func New(store *transact.Store, timeout time.Duration) *Outbox { return &Outbox{store, timeout} }

// Backlog counts the messages that have not been sent.
func (o *Outbox) Backlog(ctx context.Context) (transact.Backlog, error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	return o.store.Backlog(ctx)
}

// eachInTime yields what list does, and fails if one item takes longer than timeout. The time in the
// caller's loop does not count, since that may wait for a pager.
func eachInTime[T any](ctx context.Context, timeout time.Duration, list func(context.Context) iter.Seq2[*T, error]) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		listCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		timer := time.AfterFunc(timeout, cancel)
		defer timer.Stop()
		for item, err := range list(listCtx) {
			if timer.Stop(); err != nil && listCtx.Err() != nil && ctx.Err() == nil {
				err = fmt.Errorf("read the outbox: %w", context.DeadlineExceeded)
			}
			if !yield(item, err) || err != nil {
				return
			}
			timer.Reset(timeout)
		}
	}
}
