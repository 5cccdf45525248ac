package offset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cenkalti/backoff/v4"
)

// ErrClosed is returned by a Table that has been closed.
var ErrClosed = errors.New("offset: the table is closed")

// A ReadMode says where [Table.Read] looks.
type ReadMode int

// The modes.
const (
	MemoryFirst ReadMode = iota // memory, and the Store if it is not there
	MemoryOnly
	StoreOnly
)

// A Table holds one group's positions in memory, and writes those that have
// changed to a Store when asked. It is safe for concurrent use.
type Table struct {
	store     Store
	group     string
	storeLock chan struct{} // held during a Save, so that an older one cannot finish last

	mu      sync.Mutex
	entries map[string]*entry
	closed  bool
}

type entry struct {
	position   int64
	frozen     bool
	saved      int64
	savedKnown bool // the Store is known to hold saved
}

// NewTable returns an empty Table. With a nil store it keeps nothing but memory.
func NewTable(store Store, group string) *Table {
	return &Table{store: store, group: group, storeLock: make(chan struct{}, 1), entries: map[string]*entry{}}
}

// Load replaces what memory has for these streams with what the Store has, and
// forgets those that it lacks. It leaves a frozen position as it is.
func (t *Table) Load(ctx context.Context, streams ...string) error {
	if err := t.lockStoreIfOpen(ctx); err != nil {
		return err
	}
	defer func() { <-t.storeLock }()
	for _, stream := range streams {
		position, found, err := t.Read(ctx, stream, StoreOnly)
		if err != nil {
			return err
		}
		t.mu.Lock()
		switch old := t.entries[stream]; {
		case old != nil && old.frozen:
		case found:
			t.entries[stream] = &entry{position: position, saved: position, savedKnown: true}
		default:
			delete(t.entries, stream)
		}
		t.mu.Unlock()
	}
	return nil
}

// Set changes a position in memory, up or down. It reports false, and does
// nothing, if the position is frozen or under -1, or the Table is closed.
func (t *Table) Set(stream string, position int64) bool {
	return t.update(stream, position, false, func(e *entry) bool { return !e.frozen })
}

// Advance is [Table.Set] that also refuses to move a position down.
func (t *Table) Advance(stream string, position int64) bool {
	return t.update(stream, position, false, func(e *entry) bool { return !e.frozen && position >= e.position })
}

// Freeze sets a position, even a frozen one, and refuses Set and Advance until
// [Table.Thaw]. It keeps work that began before a move from undoing it.
func (t *Table) Freeze(stream string, position int64) bool {
	return t.update(stream, position, true, func(*entry) bool { return true })
}

func (t *Table) update(stream string, position int64, freeze bool, allowed func(*entry) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[stream]
	if t.closed || position < -1 || e != nil && !allowed(e) {
		return false
	}
	if e == nil {
		e = new(entry)
		t.entries[stream] = e
	}
	e.position, e.frozen = position, freeze
	return true
}

// Thaw undoes [Table.Freeze].
func (t *Table) Thaw(stream string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[stream]; e != nil {
		e.frozen = false
	}
}

// Read returns a position, and whether there is one. It changes nothing.
func (t *Table) Read(ctx context.Context, stream string, from ReadMode) (position int64, found bool, err error) {
	t.mu.Lock()
	if e := t.entries[stream]; e != nil && from != StoreOnly {
		position, found = e.position, true
	}
	t.mu.Unlock()
	if found || from == MemoryOnly || t.store == nil {
		return position, found, nil
	}
	if position, found, err = t.store.Load(ctx, t.group, stream); err != nil {
		return 0, false, fmt.Errorf("offset: load the position in %q: %w", stream, err)
	}
	if found && position < -1 {
		return 0, false, backoff.Permanent(fmt.Errorf("offset: the stored position in %q is %d; set it to -1 or more", stream, position))
	}
	return position, found, nil
}

// Persist saves the positions of these streams, or with none named of all. It
// leaves out those that the Store is known to have, so calls that overlap share
// the work.
func (t *Table) Persist(ctx context.Context, streams ...string) error {
	if err := t.lockStoreIfOpen(ctx); err != nil {
		return err
	}
	defer func() { <-t.storeLock }()
	return t.save(ctx, streams)
}

// lockStoreIfOpen takes storeLock, unless the Table is closed.
func (t *Table) lockStoreIfOpen(ctx context.Context) error {
	t.mu.Lock()
	closed := t.closed
	t.mu.Unlock()
	if closed {
		return backoff.Permanent(ErrClosed)
	}
	return t.lockStore(ctx)
}

func (t *Table) lockStore(ctx context.Context) error {
	select {
	case t.storeLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("offset: the store is still busy: %w", ctx.Err())
	}
}

func (t *Table) save(ctx context.Context, streams []string) error {
	positions, entries := map[string]int64{}, map[string]*entry{}
	t.mu.Lock()
	for stream, e := range t.entries {
		if (!e.savedKnown || e.saved != e.position) && (len(streams) == 0 || slices.Contains(streams, stream)) {
			positions[stream], entries[stream], e.savedKnown = e.position, e, false // a failed Save may still be stored
		}
	}
	t.mu.Unlock()
	if len(positions) == 0 || t.store == nil {
		return nil
	}
	if err := t.store.Save(ctx, t.group, maps.Clone(positions)); err != nil {
		return fmt.Errorf("offset: save positions: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for stream, e := range entries {
		e.saved, e.savedKnown = positions[stream], true
	}
	return nil
}

// Remove forgets a position, saved or not. The Store keeps what it has.
func (t *Table) Remove(stream string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, stream)
}

// Snapshot returns a copy of the positions in memory.
func (t *Table) Snapshot() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make(map[string]int64, len(t.entries))
	for stream, e := range t.entries {
		all[stream] = e.position
	}
	return all
}

// Close refuses further changes and saves every position, for no longer than ctx
// allows. After an error it can be called again. It leaves the Store open.
func (t *Table) Close(ctx context.Context) error {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	if err := t.lockStore(ctx); err != nil {
		return err
	}
	defer func() { <-t.storeLock }()
	return t.save(ctx, nil)
}
