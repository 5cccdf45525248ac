package stream

import (
	"context"
	"sync"

	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/offset"
)

// A storeError is a failure of the Store that keeps a partition from starting.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// An observedStore wraps Config.Store, and records the facts that the Store gives with each call.
type observedStore struct {
	store offset.Store

	mu            sync.Mutex
	factsByStream map[string]hook.StoreFacts // from Load
	savesToRow    map[string]bool            // by stream, whether Save reaches the row that Load read
}

func (o *observedStore) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	facts := hook.AskStore(ctx, func(ctx context.Context) { position, found, err = o.store.Load(ctx, group, stream) })
	if facts != (hook.StoreFacts{}) { // a wrapper may answer from its cache
		o.mu.Lock()
		defer o.mu.Unlock()
		o.factsByStream[stream] = facts
	}
	return position, found, err
}

func (o *observedStore) Save(ctx context.Context, group string, positions map[string]int64) (err error) {
	facts := hook.AskStore(ctx, func(ctx context.Context) { err = o.store.Save(ctx, group, positions) })
	if err == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		for stream := range positions {
			o.savesToRow[stream] = facts.Row.DB == o.factsByStream[stream].Row.DB
		}
	}
	return err
}

func (o *observedStore) facts(stream string) hook.StoreFacts {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.factsByStream[stream]
}

// row returns the row in which a transaction may write the position, if any.
// There is none if a wrapper around the Store does not pass Save on.
func (o *observedStore) row(stream string) hook.Row {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.savesToRow[stream] {
		return hook.Row{}
	}
	return o.factsByStream[stream].Row
}
