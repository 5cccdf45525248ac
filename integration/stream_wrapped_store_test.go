package integration_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

// These wrap a Store as a user would, and know nothing but its interface.
type (
	embeddingStore struct{ offset.Store }
	prefixingStore struct{ inner offset.Store }
	readOnlyStore  struct{ offset.Store }
)

func (s prefixingStore) Load(ctx context.Context, group, name string) (int64, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	position, found, err := s.inner.Load(ctx, "tenant-"+group, name)
	if err != nil || !found {
		return 0, false, err
	}
	return position, true, nil
}

func (s prefixingStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	return s.inner.Save(ctx, "tenant-"+group, positions)
}

func (readOnlyStore) Save(context.Context, string, map[string]int64) error { return nil }

func TestWrappedBrokerStoreReportsAPositionLostToRetention(t *testing.T) {
	url := mq.StreamURL(t)
	for name, wrap := range map[string]func(offset.Store) offset.Store{
		"embedded":  func(s offset.Store) offset.Store { return embeddingStore{s} },
		"forwarded": func(s offset.Store) offset.Store { return prefixingStore{embeddingStore{s}} },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCreek(t, shortLived)
			store, err := brokerstore.Dial(c.ctx, url)
			c.must(err)
			t.Cleanup(func() { _ = store.Close() })
			c.fill(3)
			c.cfg.Group, c.cfg.Store = "g", wrap(store)
			r := c.reader()
			c.expect(r, 0, 1)
			c.must(r.Close(c.ctx))
			c.overflow(40)

			c.cfg.From = stream.End() // which is for a new group only
			gaps := c.watchGaps(nil)
			r = c.reader()
			kept := c.sent
			c.fill(1)
			e := c.take(r, 1)[0]
			if got := gaps.all(); e.ID == fmt.Sprint(kept) || len(got) != 1 || got[0].Next != e.Offset {
				t.Errorf("it resumed at message %s of %d, after the gaps %+v", e.ID, kept, got)
			}
		})
	}
}

func TestStoreThatWasResetStartsAtFrom(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(5)
	c.cfg.Group = "g"
	r := c.reader()
	c.expect(r, 0)
	c.must(r.Close(c.ctx))
	c.cfg.Store, c.cfg.From = embeddingStore{&memStore{kept: map[string]int64{}}}, stream.AtOffset(3)
	c.expect(c.reader(), 3)
}

func TestWrappedOffsetsCommitWithTheTransaction(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c := newCreekOn(v.bed, stream.Options{})
		c.fill(5)
		c.cfg.Group, c.cfg.FlushInterval = "g", time.Hour
		for i, step := range []struct {
			store offset.Store
			group string
			want  int
		}{
			{embeddingStore{v.store.Offsets()}, "g", 0},
			{embeddingStore{v.store.Offsets()}, "g", 1}, // from a stored position
			{readOnlyStore{v.store.Offsets()}, "g", 1},
			{prefixingStore{v.store.Offsets()}, "tenant-g", 0},
		} {
			c.cfg.Store = step.store
			r := c.reader()
			v.must(v.store.Wrap(transact.Inbox{Name: fmt.Sprint(i)}, ackInTx)(v.ctx, c.take(r, 1)[0]))
			if got := v.number("SELECT settled FROM ackq_offsets WHERE group_name = '" + step.group + "'"); got != step.want {
				t.Errorf("step %d: the position is %d, want %d", i, got, step.want)
			}
			v.must(r.Close(v.ctx))
		}
	})
}
