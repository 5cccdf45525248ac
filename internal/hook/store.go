package hook

import (
	"context"
	"sync"
)

// StoreFacts is what ackq's own stores of positions tell a stream reader about
// themselves. It travels in the context of Load and Save, and so passes through
// any type that wraps the store.
type StoreFacts struct {
	// Forgets says that a position is lost when retention passes it.
	Forgets bool

	// Row is where a SQL store keeps the position. Save sets only its DB.
	Row Row

	// Inspector is the store's *chunks.Client, if it is a stream.Inspector. Package envelope must not link that.
	Inspector any
}

// A Row names a position in a SQL database. A wrapper may have changed the
// names, so they are those that the store was given.
type Row struct {
	DB            any // a *sql.DB or a pgx pool, which the core does not import
	Group, Stream string
}

type factsKey struct{}

// A factsSlot has a lock, since a wrapper may call several stores at once.
type factsSlot struct {
	mu    sync.Mutex
	facts StoreFacts
}

// AskStore runs a call of a store, and returns what the store told it.
func AskStore(ctx context.Context, call func(context.Context)) StoreFacts {
	slot := new(factsSlot)
	call(context.WithValue(ctx, factsKey{}, slot))
	slot.mu.Lock()
	defer slot.mu.Unlock()
	return slot.facts
}

// TellReader lets set add to the facts, if ctx comes from AskStore.
func TellReader(ctx context.Context, set func(*StoreFacts)) {
	if slot, ok := ctx.Value(factsKey{}).(*factsSlot); ok {
		slot.mu.Lock()
		defer slot.mu.Unlock()
		set(&slot.facts)
	}
}
