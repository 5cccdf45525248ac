package outbox

import (
	"context"
	"iter"

	"github.com/ackq/ackq/transact"
)

// Scheduled yields the messages that wait until they are due, earliest first. An error comes last.
func (o *Outbox) Scheduled(ctx context.Context) iter.Seq2[*transact.Outgoing, error] {
	return eachInTime(ctx, o.timeout, func(ctx context.Context) iter.Seq2[*transact.Outgoing, error] {
		return o.store.Scheduled(ctx, nil, "")
	})
}

// Cancel deletes the waiting message that has this key. False means that
// none waits: it has been sent, was cancelled, or never existed.
func (o *Outbox) Cancel(ctx context.Context, key string) (inTime bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	return o.store.Cancel(ctx, nil, key)
}
