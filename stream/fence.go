package stream

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/internal/hook"
)

// A fencedStore saves for a member of a group, and only while that has the locks. A Save can still
// be late, so ackq's own stores get a hook.Fence, with which they check again before they lower a position.
type fencedStore struct {
	*observedStore
	r *Reader
}

func (s fencedStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	f := &fence{passes: map[string]*pass{}}
	for _, p := range s.r.partitions() {
		if _, saving := positions[p.name]; saving {
			p.mu.Lock()
			f.locks, f.passes[s.facts(p.name).Row.Stream] = append(f.locks, p.lock), p.pass
			p.mu.Unlock()
		}
	}
	if len(f.locks) < len(positions) || slices.Contains(f.locks, nil) {
		return errLockLost
	}
	if err := f.Confirm(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, l := range f.locks {
		defer context.AfterFunc(l.held, cancel)()
	}
	return s.observedStore.Save(hook.WithFence(ctx, f), group, positions)
}

// A fence is the hook.Fence of one Save. It keeps the locks and passes that the Save began with.
type fence struct {
	locks  []*lock
	passes map[string]*pass // by the stream's name in its SQL row; nil once reading has stopped
}

func (f *fence) Confirm(ctx context.Context) error {
	var confirms errgroup.Group
	for _, l := range f.locks {
		confirms.Go(func() error { return l.confirm(ctx) })
	}
	return confirms.Wait()
}

// HasRead counts only what a handler can have stored, and not all that has been fetched.
func (f *fence) HasRead(stream string, offset int64) bool {
	ps := f.passes[stream]
	return ps != nil && offset <= ps.nextPosition()
}
