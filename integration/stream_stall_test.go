package integration_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/stream"
)

// waitsFor waits until Status has that state and word, and a Reason with that text.
func (c *creek) waitsFor(r *stream.Reader, state health.State, word, text string) {
	c.t.Helper()
	var s health.Status
	seen := false
	defer func() {
		if !seen {
			c.t.Logf("the last Status was %+v", s)
		}
	}()
	rig.Eventually(c.t, "the reader is "+state.String()+" and waits for "+word, func() bool {
		s = r.Status()
		return s.State == state && s.WaitingFor == word && strings.Contains(s.Reason, text)
	})
	seen = true
}

// A gatedStore hangs in Save while it is shut.
type gatedStore struct {
	offset.Store
	shut atomic.Bool
}

func (s *gatedStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	for s.shut.Load() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return s.Store.Save(ctx, group, positions)
}

func TestStreamCommitAfterAnAbandonedCopyDoesNotHoldTheDrain(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(3)
	c.cfg.NoDeclare, c.cfg.Drain, c.cfg.Workers = true, time.Hour, 3 // there is nowhere to dead-letter to
	r := c.reader()
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	var commits journal[error]
	ended := make(chan error, 1)
	go func() {
		ended <- r.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
			err := e.DeadLetter(errBoom)
			commits.add(e.Commit(ctx))
			return err
		})
	}()
	rig.Eventually(t, "all have their verdicts", func() bool { return r.Status().DeadLettered == 3 })
	c.logged("copy failed")
	stop()
	c.must(rig.Receive(t, "Run to return", ended))
	for _, err := range commits.wait(t, 3) {
		if !errors.Is(err, envelope.ErrStale) {
			t.Errorf("Commit returned %v", err)
		}
	}
	c.storedIs(-1)
}

func TestStreamIsNotReadyWhileADeadLetterWaits(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(1)
	c.cfg.NoDeclare = true // so there is nowhere to dead-letter to
	r := c.reader()
	c.must(c.take(r, 1)[0].DeadLetter(errBoom))
	c.waitsFor(r, health.Stalled, "copy", "dead letter")
	if s := r.Status(); s.Ready() || !s.Live() || s.Err == nil {
		t.Errorf("got %+v", s)
	}
	c.cfg.NoDeclare = false
	c.reader()
	c.waitsFor(r, health.Subscribed, "", "")
	c.storedBecomes(0)
}

func TestStreamIsNotReadyWhileTheStoreHoldsItUp(t *testing.T) {
	for _, how := range []string{"hangs at the start", "hangs at MaxAhead", "hangs in Commit", "fails with one in hand"} {
		t.Run(how, func(t *testing.T) {
			c := newCreek(t, stream.Options{})
			store := &gatedStore{Store: c.store}
			c.cfg.Store, c.cfg.MaxAhead, c.cfg.FlushInterval = store, 5, time.Hour
			r := c.reader()
			switch how {
			case "hangs at the start":
				store.shut.Store(true)
				c.start(r, health.Stalled)
			case "hangs in Commit":
				c.fill(1)
				e := c.take(r, 1)[0]
				store.shut.Store(true)
				go func() { _ = e.Commit(c.ctx) }()
			default:
				c.fill(5)
				all := c.take(r, 5)
				if how == "hangs at MaxAhead" {
					store.shut.Store(true)
				} else {
					c.store.failWith(func() error { return errBoom })
				}
				c.ack(all[:4]...)
			}
			c.waitsFor(r, health.Stalled, "store", "store")
			store.shut.Store(false)
			c.store.failWith(nil)
			c.waitsFor(r, health.Subscribed, "", "")
		})
	}
}

func TestStreamSaysThatItWaitsForTheBroker(t *testing.T) {
	c := newCreek(t, stream.Options{})
	r := c.reader()
	c.start(r, health.Subscribed)
	c.proxy.Refuse(true)
	c.proxy.Cut()
	c.waitsFor(r, health.Reconnecting, "broker", "broker")
	c.proxy.Refuse(false)
	c.waitsFor(r, health.Subscribed, "", "")
}

func TestStreamSaysWhatAnUnsettledMessageHoldsUp(t *testing.T) {
	hot := func(*envelope.Envelope) string { return "hot" }
	for name, tc := range map[string]struct {
		cfg        stream.Config
		partitions int
		size       int
		state      health.State
		word, says string
	}{
		"a hot key":        {stream.Config{Key: hot, Prefetch: prefetch.Fixed(10)}, 1, 0, health.Stalled, "key", "window of 10 is full"},
		"in one partition": {stream.Config{Key: hot, Prefetch: prefetch.Fixed(10)}, 2, 0, health.Subscribed, "key", "offset 0 is not settled"},
		"by its bytes":     {stream.Config{Key: hot}, 1, 1 << 20, health.Stalled, "key", "is full"},
		"at MaxAhead":      {stream.Config{MaxAhead: 10}, 1, 0, health.Stalled, "retry", "Config.MaxAhead"},
		"a long handler":   {stream.Config{MaxAhead: 10}, 1, 0, health.Subscribed, "handler", "Config.MaxAhead"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCreek(t, stream.Options{Partitions: tc.partitions})
			c.append(c.partition(0), 20, tc.size)
			c.cfg.Workers, c.cfg.Key, c.cfg.Prefetch, c.cfg.MaxAhead = 4, tc.cfg.Key, tc.cfg.Prefetch, tc.cfg.MaxAhead
			r := c.reader()
			go func() {
				_ = r.Run(c.ctx, func(ctx context.Context, e *envelope.Envelope) error {
					if e.Offset == 0 && tc.word == "handler" {
						<-ctx.Done()
					} else if e.Offset == 0 {
						return e.Postpone(time.Hour)
					}
					return e.Ack()
				})
			}()
			c.waitsFor(r, tc.state, tc.word, tc.says)
			c.logged(tc.says)
		})
	}
}

func TestStreamCountsWhatAutoModeDrops(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(20)
	c.cfg.Acking, c.cfg.Drain = acking.Auto, 100*time.Millisecond
	r := c.reader()
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	_ = r.Run(ctx, func(handling context.Context, e *envelope.Envelope) error {
		switch e.Offset {
		case 0:
			return nil
		case 2: // the shutdown cuts it short, and those behind it stay in the stream
			stop()
			<-handling.Done()
		}
		return errBoom
	})
	rig.Eventually(t, "both failures are counted", func() bool { return r.Status().Dropped >= 2 })
	if c.storedIs(2); r.Status().Dropped != 2 {
		t.Errorf("got %+v", r.Status())
	}
}
