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

// A observedStore is Config.Store, and remembers what its calls have told of it.
type observedStore struct {
	store offset.Store

	mu            sync.Mutex
	factsByStream map[string]hook.StoreFacts // by stream, from Load
	savesToRow    map[string]bool            // that Save reaches the row that Load read
}

func watchStore(store offset.Store) *observedStore {
	return &observedStore{store: store, factsByStream: map[string]hook.StoreFacts{}, savesToRow: map[string]bool{}}
}

// table returns a Table in front of the Store, if there is one.
func (w *observedStore) table(group string) *offset.Table {
	if w.store == nil {
		return offset.NewTable(nil, group)
	}
	return offset.NewTable(w, group)
}

// Load implements offset.Store.
func (w *observedStore) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	told := hook.AskStore(ctx, func(ctx context.Context) { position, found, err = w.store.Load(ctx, group, stream) })
	if told != (hook.StoreFacts{}) { // a wrapper may answer from its cache
		w.mu.Lock()
		defer w.mu.Unlock()
		w.factsByStream[stream] = told
	}
	return position, found, err
}

// Save implements offset.Store.
func (w *observedStore) Save(ctx context.Context, group string, positions map[string]int64) (err error) {
	told := hook.AskStore(ctx, func(ctx context.Context) { err = w.store.Save(ctx, group, positions) })
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		for stream := range positions {
			w.savesToRow[stream] = told.Row.DB == w.factsByStream[stream].Row.DB
		}
	}
	return err
}

func (w *observedStore) facts(stream string) hook.StoreFacts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.factsByStream[stream]
}

// row returns where a transaction may write the position, if anywhere. It must
// not write what a wrapper keeps from being saved.
func (w *observedStore) row(stream string) hook.Row {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.savesToRow[stream] {
		return hook.Row{}
	}
	return w.factsByStream[stream].Row
}
