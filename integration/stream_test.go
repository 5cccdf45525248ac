package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

func TestStreamResumesBelowTheLowestUnsettled(t *testing.T) {
	for _, group := range []string{"", "g"} {
		t.Run("group "+group, func(t *testing.T) {
			c := newCreek(t, stream.Options{})
			c.fill(100)
			c.cfg.Group, c.cfg.FlushInterval = group, time.Hour
			r := c.reader()
			all := c.take(r, 52)
			c.ack(all[:30]...)
			c.must(all[29].Commit(c.ctx))
			c.storedIs(29)
			c.ack(append(all[30:50:50], all[51])...)

			c.proxy.Cut()
			c.logged("not subscribed") // until then, Status tells of the old subscription
			rig.Eventually(t, "it has reconnected", func() bool { return c.conn.Status().Reconnects > 0 && r.Status().State == health.Subscribed })
			c.expect(r, 50, 51)
			if err := all[50].Ack(); !errors.Is(err, envelope.ErrStale) {
				t.Errorf("the old Envelope's Ack returned %v", err)
			}
			c.must(r.Close(c.ctx))
			c.storedIs(51)
			c.expect(c.reader(), 52)
		})
	}
}

func TestStreamStartingAtTheEndSurvivesAnOutageBeforeItsFirstMessage(t *testing.T) {
	for _, history := range []int{0, 3000} { // that many make large chunks
		t.Run(fmt.Sprint(history), func(t *testing.T) {
			c := newCreek(t, stream.Options{})
			c.fill(history)
			c.cfg.From = stream.End()
			r := c.reader()
			c.start(r, health.Subscribed)
			c.storedBecomes(int64(history) - 1)
			c.proxy.Refuse(true)
			c.proxy.Cut()
			c.becomes(r, health.Reconnecting)
			c.fill(2)
			c.proxy.Refuse(false)
			c.expect(r, history, history+1)
		})
	}
}

func TestStreamStartsAtTheStoredPositionElseAtFrom(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(10)
	c.cfg.From = stream.AtOffset(7)
	r := c.reader()
	c.expect(r, 7)
	c.must(r.Close(c.ctx))
	c.cfg.From = stream.First()
	c.expect(c.reader(), 8)
	c.cfg.Store, c.cfg.From = nil, stream.AtOffset(11)
	if _, err := stream.New(c.ctx, c.conn, c.cfg); !errors.Is(err, stream.ErrOutOfRange) {
		t.Errorf("beyond the end, New returned %v", err)
	}
}

func TestStreamMoves(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(5)
	between := time.Now().Truncate(time.Second).Add(time.Second)
	rig.Eventually(t, "the next second has begun", func() bool { return time.Now().After(between) })
	c.fill(5)
	r := c.reader()
	for _, move := range []struct {
		to   stream.Point
		next int
	}{
		{stream.AtOffset(8), 8}, {stream.First(), 0}, {stream.AtTime(between.Add(999 * time.Millisecond)), 5},
		{stream.AtTime(time.Time{}), 0}, {stream.End(), 10}, {stream.AtOffset(3), 3}, {stream.AtTime(between.Add(time.Hour)), 12},
	} {
		old := c.take(r, 1)[0]
		c.must(r.Rewind(c.ctx, move.to))
		if err := old.Commit(c.ctx); !errors.Is(err, envelope.ErrStale) {
			t.Errorf("after the move to %v, Commit returned %v", move.to, err)
		}
		c.storedIs(int64(move.next) - 1)
		if move.next == c.sent {
			c.fill(2)
		}
		c.expect(r, move.next)
	}
	if err := r.Rewind(c.ctx, stream.AtOffset(99)); !errors.Is(err, stream.ErrOutOfRange) {
		t.Errorf("beyond the end, Rewind returned %v", err)
	}
	c.expect(r, 13)
	c.must(r.Close(c.ctx))
	if err := r.Seek(c.ctx, between); !errors.Is(err, stream.ErrClosed) {
		t.Errorf("after Close, Seek returned %v", err)
	}
}

func TestStreamCountsNothingFromBeforeAMoveUnderLoad(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(5000)
	c.cfg.FlushCount, c.cfg.Workers = 1, 8
	r := c.reader()
	var gate sync.RWMutex // the test holds it to stop the handlers mid-message
	var highest atomic.Int64
	ended := make(chan error, 1)
	go func() {
		ended <- r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error {
			gate.RLock()
			defer gate.RUnlock()
			if e.Offset == 20 && highest.Load() < 0 { // after the move, the position must stay below this one
				return e.Postpone(time.Hour)
			}
			if e.Ack() == nil && highest.Load() >= 0 {
				highest.Store(e.Offset)
			}
			return nil
		})
	}()
	rig.Eventually(t, "work is flowing", func() bool { return c.stored(c.queue) > 100 })
	gate.Lock()
	c.must(r.Rewind(c.ctx, stream.AtOffset(10)))
	highest.Store(-1)
	gate.Unlock()
	c.storedBecomes(19)
	c.must(r.Close(c.ctx))
	c.must(rig.Receive(t, "Run to return", ended))
	c.storedIs(19)
}

func TestStreamBoundsWhatWaitsBehindAnUnsettledMessage(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(500)
	c.cfg.MaxAhead, c.cfg.FlushInterval = 100, time.Hour
	r := c.reader()
	all := c.take(r, 100)
	c.ack(all[1:]...)
	c.must(all[1].Commit(c.ctx))
	c.storedIs(-1)
	if s := r.Status(); s.Waiting != 0 {
		t.Fatalf("%d more were taken in", s.Waiting)
	}
	c.ack(all[0])
	c.expect(r, 100)
}

func TestStreamWindowFollowsTheSizeOfMessages(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.append(c.queue, 40, 1<<20)
	r := c.reader()
	c.expect(r, 0, 1, 2, 3, 4)
	rig.Eventually(t, "the window holds 16 MiB", func() bool { s := r.Status(); return s.Window == 15 && s.Waiting == 15 })
	c.fill(3000)
	for id := 5; id < 1000; id++ {
		c.expect(r, id)
	}
	rig.Eventually(t, "the window is at its largest", func() bool { return r.Status().Waiting == 2000 })
}

func TestStreamFlushesByCountAndByInterval(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(20)
	c.cfg.FlushCount, c.cfg.FlushInterval = 5, time.Hour
	r := c.reader()
	all := c.take(r, 7)
	c.storedBecomes(-1)
	c.ack(all[:5]...)
	c.storedBecomes(4)
	c.ack(all[5:]...)
	c.must(r.Close(c.ctx))
	c.storedIs(6)

	c.cfg.FlushCount, c.cfg.FlushInterval = 1000, 20*time.Millisecond
	c.expect(c.reader(), 7, 8)
	c.storedBecomes(8)
}

func TestStreamRidesOutAFailingStore(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(30)
	c.cfg.MaxAhead, c.cfg.CommitAttempts, c.cfg.FlushInterval = 10, 3, time.Hour
	r := c.reader()
	all := c.take(r, 10)
	c.storedBecomes(-1)

	c.store.failWith(func() error { return retry.Permanent(errBoom) })
	if err := all[0].Commit(c.ctx); !errors.Is(err, errBoom) || strings.Contains(err.Error(), "attempts") {
		t.Errorf("after a permanent failure Commit returned %v", err)
	}
	c.store.failWith(func() error { return errBoom })
	if err := all[1].Commit(c.ctx); !errors.Is(err, errBoom) || !strings.Contains(err.Error(), "after 3 attempts") {
		t.Errorf("Commit returned %v", err)
	}
	c.ack(all[2:9]...)
	c.must(all[9].Postpone(time.Hour))
	c.becomes(r, health.Stalled)

	failures := 2
	c.store.failWith(func() error {
		if failures--; failures >= 0 {
			return errBoom
		}
		return nil
	})
	c.must(all[8].Commit(c.ctx))
	c.storedIs(8)
	c.expect(r, 10)
	c.becomes(r, health.Subscribed)
}

func TestStreamAutoModeAdvancesAsItHandsOut(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(50)
	c.cfg.Acking = acking.Auto
	r := c.reader()
	e := c.take(r, 3)[2]
	if c.must(e.Commit(c.ctx)); !errors.Is(e.Retry(errBoom), envelope.ErrAutoAcked) {
		t.Error("it took a retry")
	}
	c.storedIs(2)
	c.take(r, 1)
	c.must(r.Close(c.ctx))
	c.storedIs(3)
}

func TestStreamRetriesInPlaceAndThenDeadLetters(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(3)
	c.cfg.Retry, c.cfg.Workers = every(0, 3), 4
	c.cfg.Key = func(*envelope.Envelope) string { return "all" }
	r := c.reader()
	var runs journal[string]
	go func() {
		_ = r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error {
			switch runs.add(fmt.Sprint(e.Offset, "/", e.Attempt)); len(runs.all()) {
			case 1:
				return e.Requeue()
			case 2:
				return e.Postpone(0)
			case 3:
				return e.RetryAfter(0, errBoom)
			}
			if e.Offset == 1 {
				return errBoom
			}
			return e.Ack()
		})
	}()
	c.storedBecomes(2)
	if got := fmt.Sprint(runs.all()); got != "[0/1 0/1 0/1 0/2 1/1 1/2 1/3 2/1]" {
		t.Errorf("the runs were %s", got)
	}
	c.must(r.Close(c.ctx))

	owner := c.queue + "@ungrouped"
	dead, err := dlx.New(c.ctx, c.conn, dlx.Config{Queue: owner})
	c.must(err)
	c.holds(owner+".dlq", 1)
	for l, err := range dead.Browse(c.ctx, dlx.Filter{}) {
		if c.must(err); l.ID != "1" || l.Stream != c.queue || l.Offset != 1 || l.Attempts != 3 || l.Error != "boom" {
			t.Errorf("parked %+v", l)
		}
	}
	// A replay goes to a queue of the group's, and nothing is appended to the stream.
	if _, err := dead.Replay(c.ctx, dlx.Filter{}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("with no such queue, Replay returned %v", err)
	}
	c.bed.cfg = consumer.Config{Queue: owner}
	t.Cleanup(func() { mq.Delete(t, owner) })
	again := c.consumer()
	if _, err = dead.Replay(c.ctx, dlx.Filter{}); err != nil || c.next(again).ID != "1" {
		t.Errorf("the replay did not arrive: %v", err)
	}
	c.fill(1)
	c.expect(c.reader(), 3)
}

func TestStreamKeepsItsPositionUntilTheDeadLetterIsConfirmed(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(2)
	c.cfg.NoDeclare = true // so there is nowhere to dead-letter to
	r := c.reader()
	all := c.take(r, 2)
	c.must(all[0].DeadLetter(errBoom))
	c.logged("copy failed")
	c.must(all[1].Commit(c.ctx))
	c.storedIs(-1)

	c.cfg.NoDeclare = false
	c.reader()
	c.must(all[0].Commit(c.ctx))
	c.storedIs(1)
	c.holds(c.queue+"@ungrouped.dlq", 1)
}

func TestStreamDrains(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(10)
	c.cfg.Drain, c.cfg.Workers, c.cfg.BatchSize, c.cfg.BatchWait = 300*time.Millisecond, 2, 2, time.Hour
	c.cfg.Prefetch = prefetch.Fixed(8)
	r := c.reader()
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	var started atomic.Int32
	err := r.RunBatch(ctx, func(handling context.Context, batch []*envelope.Envelope) error {
		if started.Add(1) == 2 {
			stop()
		}
		if <-ctx.Done(); batch[0].Offset == 0 {
			return errors.Join(batch[0].Ack(), batch[1].Ack())
		}
		<-handling.Done()
		return handling.Err()
	})
	if cut := new(health.DrainError); !errors.As(err, &cut) || cut.Unfinished != 2 || r.Status().State != health.Closed {
		t.Errorf("Run returned %v", err)
	}
	c.storedIs(1)
	c.holds(c.queue+"@ungrouped.dlq", 0)
}

func TestStreamNextFromManyGoroutines(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(3000)
	r := c.reader()
	var seen journal[int64]
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			for e, err := range r.All(c.ctx) {
				if err != nil || e.Ack() != nil {
					t.Errorf("got %v, or could not ack", err)
					return
				}
				seen.add(e.Offset)
			}
		})
	}
	seen.wait(t, 3000)
	c.must(r.Close(c.ctx))
	readers.Wait()
	if all := seen.all(); len(all) != 3000 || len(slices.Compact(slices.Sorted(slices.Values(all)))) != 3000 {
		t.Errorf("%d were handed out, some twice", len(all))
	}
	c.storedIs(2999)
}

func TestStreamReaderEndsWithItsConn(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(2)
	r := c.reader()
	err := r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error {
		if c.ack(e); e.Offset == 1 {
			go c.conn.Close()
		}
		return nil
	})
	if !errors.Is(err, stream.ErrClosed) || !strings.Contains(err.Error(), "connection closed") {
		t.Errorf("Run returned %v", err)
	}
	c.storedIs(1)
}

func TestStreamReadsNothingUntilItsStartIsStored(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(1)
	c.store.failWith(func() error { return errBoom })
	r := c.reader()
	c.start(r, health.Stalled)
	c.store.failWith(nil)
	c.expect(r, 0)
}

func TestStreamAutoModeHandlerOutlivesAReconnect(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(1)
	c.cfg.Acking = acking.Auto
	r, contexts := c.reader(), make(chan context.Context, 1)
	go func() {
		_ = r.Run(c.ctx, func(ctx context.Context, _ *envelope.Envelope) error { contexts <- ctx; return nil })
	}()
	ctx := rig.Receive(t, "the handler", contexts)
	c.proxy.Cut()
	c.logged("not subscribed") // until then, Status tells of the old subscription
	rig.Eventually(t, "it has reconnected", func() bool { return c.conn.Status().Reconnects > 0 && r.Status().State == health.Subscribed })
	c.must(ctx.Err())
}
