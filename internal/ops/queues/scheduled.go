package queues

import (
	"context"
	"iter"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// A Scheduled is a message that waits in an outbox until it is due.
type Scheduled struct {
	Key                  string // for CancelScheduled
	Due                  time.Time
	Exchange, RoutingKey string
	Message              envelope.Message
}

// EachScheduled yields the messages that wait, earliest first. An error comes last.
func EachScheduled(ctx context.Context, store *transact.Store) iter.Seq2[Scheduled, error] {
	return func(yield func(Scheduled, error) bool) {
		for out, err := range store.Scheduled(ctx, nil, "") {
			if err != nil {
				yield(Scheduled{}, err)
				return
			} else if !yield(Scheduled{out.ScheduleKey, out.NotBefore, out.Exchange, out.RoutingKey, out.Message}, nil) {
				return
			}
		}
	}
}

// ListScheduled returns up to limit of the messages that wait, after the earliest skip of
// them, and whether there are more. A limit of 0 is none.
func ListScheduled(ctx context.Context, store *transact.Store, skip, limit int) (page []Scheduled, more bool, _ error) {
	for s, err := range EachScheduled(ctx, store) {
		switch {
		case err != nil:
			return nil, false, err
		case skip > 0:
			skip--
		case limit > 0 && len(page) == limit:
			return page, true, nil
		default:
			page = append(page, s)
		}
	}
	return page, false, nil
}

// CancelScheduled deletes the waiting message that has this key. False means that
// none waits: it has been sent, was cancelled, or never existed.
func CancelScheduled(ctx context.Context, store *transact.Store, key string) (inTime bool, err error) {
	return store.Cancel(ctx, nil, key)
}
