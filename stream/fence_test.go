package stream_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
)

func (f *fleet) wantStored(store offset.Store, partition int, want int64) {
	f.t.Helper()
	if got, _, err := store.Load(f.t.Context(), "g", fmt.Sprint("s-", partition)); got != want || err != nil {
		f.t.Errorf("the stored position is %d (%v), want %d", got, err, want)
	}
}

func TestAMemberThatIsCutOffSavesNothing(t *testing.T) {
	onFleet(t, 1, func(t *testing.T, f *fleet) {
		f.publishToAll(100)
		old := f.run(f.ackAfter(time.Second))
		time.Sleep(3 * time.Second)
		old.cutOff()
		f.run(f.ack)
		time.Sleep(8 * time.Second)
		if at := old.Progress()[0]; !at.Reading || at.Position < 3 {
			t.Fatalf("the old member should not know, and should work on: %+v", at)
		}
		f.wantStored(f.store, 0, 99)

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if err := old.Rewind(ctx, stream.First()); err == nil {
			t.Error("its Rewind succeeded")
		}
		f.wantStored(f.store, 0, 99)
	})
}

// A lateStore passes each Save on after a delay, whatever happens to its context.
type lateStore struct {
	offset.Store
	delay atomic.Int64
}

func (s *lateStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	time.Sleep(time.Duration(s.delay.Load()))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	return s.Store.Save(ctx, group, positions)
}

func TestAFileRefusesALateSaveButTakesTheOwnersRewind(t *testing.T) {
	onFleet(t, 1, func(t *testing.T, f *fleet) {
		file, err := offset.OpenFile(filepath.Join(t.TempDir(), "offsets"))
		f.must(err)
		late := &lateStore{Store: file}
		f.publishToAll(100)
		f.cfg.Store = late
		old := f.run(f.ackAfter(time.Second))
		time.Sleep(3 * time.Second)
		late.delay.Store(int64(30 * time.Second))
		time.Sleep(2 * time.Second)
		old.cutOff()
		f.cfg.Store = file
		next := f.run(f.ack)
		time.Sleep(time.Minute)
		f.wantStored(file, 0, 99)

		next.Pause()
		f.must(next.Rewind(t.Context(), stream.AtOffset(10)))
		f.wantStored(file, 0, 9)
		f.must(file.Close())
	})
}

// A rowStore treats a Save as transact's store does: it keeps a higher position that the member's own handlers may have stored.
type rowStore struct{ *mapStore }

func (s rowStore) Load(ctx context.Context, group, name string) (int64, bool, error) {
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Row.Stream = name })
	return s.mapStore.Load(ctx, group, name)
}

func (s rowStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	for name, position := range positions {
		if stored, _, _ := s.mapStore.Load(ctx, group, name); stored > position && hook.FenceOf(ctx).HasRead(name, stored) {
			delete(positions, name)
		}
	}
	return s.mapStore.Save(ctx, group, positions)
}

func TestTheOwnerUndoesALateSaveOverItsRewind(t *testing.T) {
	onFleet(t, 1, func(t *testing.T, f *fleet) {
		f.cfg.Store = rowStore{f.store}
		f.publishToAll(100)
		owner := f.newMember()
		f.must(owner.Rewind(t.Context(), stream.AtOffset(10)))
		e, err := owner.Next(t.Context())
		f.must(err)
		time.Sleep(time.Second) // it has fetched all 100
		f.must(f.store.Save(t.Context(), "g", map[string]int64{"s-0": 80}))
		f.must(e.Ack())
		time.Sleep(2 * time.Second)
		f.wantStored(f.store, 0, 10)
	})
}
