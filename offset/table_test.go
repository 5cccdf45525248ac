package offset_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/offset"
)

// A mapStore lets a test step into Save, after the positions have landed.
type mapStore struct {
	kept  map[string]int64
	saves []map[string]int64
	after func(context.Context) error
}

func (s *mapStore) Load(_ context.Context, _, stream string) (int64, bool, error) {
	position, found := s.kept[stream]
	return position, found, nil
}

func (s *mapStore) Save(ctx context.Context, _ string, positions map[string]int64) error {
	maps.Copy(s.kept, positions)
	if s.saves = append(s.saves, positions); s.after != nil {
		return s.after(ctx)
	}
	return nil
}

func same(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestTableUpdates(t *testing.T) {
	table := offset.NewTable(nil, "")
	same(t, []bool{table.Advance("a", -1), table.Advance("a", 5), table.Advance("a", 4), table.Set("b", 9), table.Set("b", 2), table.Set("b", -2)},
		"[true true false true true false]")
	same(t, []bool{table.Freeze("a", 1), table.Set("a", 7), table.Advance("a", 7), table.Freeze("a", 3)}, "[true false false true]")
	same(t, table.Load(t.Context(), "a"), "<nil>")
	same(t, table.Snapshot(), "map[a:3 b:2]")
	table.Thaw("a")
	table.Advance("a", 8)
	table.Remove("b")
	table.Snapshot()["a"] = 0
	same(t, table.Snapshot(), "map[a:8]")
}

func TestTableReads(t *testing.T) {
	table := offset.NewTable(&mapStore{kept: map[string]int64{"both": 1, "stored": 2, "wrong": -7}}, "g")
	table.Set("both", 10)
	table.Set("held", 30)
	for from, want := range map[offset.ReadMode]string{
		offset.MemoryFirst: "[10 true 2 true 30 true 0 false]",
		offset.MemoryOnly:  "[10 true 0 false 30 true 0 false]",
		offset.StoreOnly:   "[1 true 2 true 0 false 0 false]",
	} {
		var got []any
		for _, stream := range []string{"both", "stored", "held", "neither"} {
			position, found, _ := table.Read(t.Context(), stream, from)
			got = append(got, position, found)
		}
		same(t, got, want)
	}
	same(t, table.Load(t.Context(), "both", "stored", "held"), "<nil>")
	same(t, table.Snapshot(), "map[both:1 stored:2]")
	same(t, table.Load(t.Context(), "wrong"), `offset: the stored position in "wrong" is -7; set it to -1 or more`)
}

func TestTableSavesOnlyWhatTheStoreMayLack(t *testing.T) {
	ctx, store := t.Context(), &mapStore{kept: map[string]int64{"loaded": 1}}
	table := offset.NewTable(store, "g")
	_ = table.Load(ctx, "loaded")
	table.Set("a", 1)
	table.Set("b", 2)
	same(t, errors.Join(table.Persist(ctx, "a"), table.Persist(ctx), table.Persist(ctx)), "<nil>")

	// The Save fails but lands, so going back to the old value must be saved too.
	store.after = func(context.Context) error { return errors.New("timeout") }
	table.Set("a", 9)
	same(t, table.Persist(ctx), "offset: save positions: timeout")
	store.after = nil
	table.Set("a", 1)
	same(t, table.Close(ctx), "<nil>")
	same(t, store.saves, "[map[a:1] map[b:2] map[a:9] map[a:1]]")
	if err := table.Persist(ctx); table.Set("a", 3) || !errors.Is(err, offset.ErrClosed) {
		t.Errorf("a closed table took a change, or Persist returned %v", err)
	}
}

func TestTableCloseKeepsItsDeadlineAndTheOrderOfSaves(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		disk := make(chan error)
		store := &mapStore{kept: map[string]int64{}, after: func(context.Context) error { return <-disk }}
		table := offset.NewTable(store, "g")
		table.Set("a", 1)
		go func() { _ = table.Persist(t.Context()) }()
		synctest.Wait()
		table.Set("a", 2)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := table.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Close returned %v", err)
		}
		close(disk)
		same(t, table.Close(t.Context()), "<nil>")
		same(t, store.saves, "[map[a:1] map[a:2]]")
	})
}

func ExampleTable() {
	table := offset.NewTable(nil, "billing") // or on a Store, for Persist to save to
	table.Advance("orders-0", 41)
	table.Advance("orders-0", 17) // lower, so it is refused

	table.Freeze("orders-1", 5)
	table.Advance("orders-1", 900) // late work from before the move is refused
	table.Thaw("orders-1")
	fmt.Println(table.Snapshot())
	// Output: map[orders-0:41 orders-1:5]
}
