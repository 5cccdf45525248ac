package integration_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/stream"
)

// watchGaps notes the gaps of later Readers, and answers each with err.
func (c *creek) watchGaps(err error) *journal[stream.GapError] {
	gaps := new(journal[stream.GapError])
	c.cfg.OnGap = func(gap *stream.GapError) error { gaps.add(*gap); return err }
	return gaps
}

// overflow appends until retention has removed an offset.
func (c *creek) overflow(offset int64) {
	rig.Eventually(c.t, "retention has caught up", func() bool {
		for range 3 {
			c.append(c.queue, 5, 1000)
		}
		probe, err := stream.New(c.ctx, c.conn, stream.Config{Stream: c.queue})
		c.must(err)
		e := c.take(probe, 1)[0]
		_ = e.Ack()
		c.must(probe.Close(c.ctx))
		return e.Offset > offset
	})
}

var shortLived = stream.Options{MaxBytes: 30_000, SegmentBytes: 4000}

func TestStreamReportsAPositionThatRetentionRemoved(t *testing.T) {
	c := newCreek(t, shortLived)
	c.fill(3)
	r := c.reader()
	c.expect(r, 0, 1)
	c.must(r.Close(c.ctx))
	c.overflow(10)

	c.watchGaps(errBoom)
	r = c.reader()
	if _, err := r.Next(c.ctx); !errors.Is(err, errBoom) || !errors.Is(err, stream.ErrClosed) {
		t.Errorf("Next returned %v", err)
	}
	c.must(r.Close(c.ctx))
	c.storedIs(1)

	gaps := c.watchGaps(nil)
	e := c.take(c.reader(), 1)[0]
	if got := gaps.all(); len(got) != 1 || got[0] != (stream.GapError{Stream: c.queue, Position: 1, Next: e.Offset}) {
		t.Errorf("it resumed at %d after the gaps %+v", e.Offset, got)
	}
	c.logged("retention removed offsets 2 to")
}

func TestStreamReportsBeingOvertakenButNotTheGapsBetweenSegments(t *testing.T) {
	c := newCreek(t, shortLived)
	gaps := c.watchGaps(nil)
	c.cfg.Prefetch = prefetch.Fixed(2)
	r := c.reader()
	for range 12 {
		c.append(c.queue, 1, 1000)
		c.expect(r, c.sent-1)
	}
	if at := r.Progress()[0].Position; at <= 11 || len(gaps.all()) > 0 {
		t.Fatalf("12 messages ended at offset %d, with the gaps %+v", at, gaps.all())
	}
	if c.streamProxy == nil {
		c.overflow(60)
	} else { // with credit it would read all of this ahead
		c.streamProxy.Stall(proxy.ToBroker)
		c.overflow(200)
		c.streamProxy.Resume()
	}
	for last := r.Progress()[0].Position; ; {
		e := c.take(r, 1)[0]
		if c.ack(e); e.Offset > last+2 {
			// Once retention has passed a segment's own offset, that cannot be told from a message.
			got := slices.DeleteFunc(gaps.all(), func(gap stream.GapError) bool { return gap.Next == gap.Position+2 })
			if len(got) != 1 || got[0].Position != last || got[0].Next != e.Offset {
				t.Errorf("it went from %d to %d with the gaps %+v", last, e.Offset, got)
			}
			return
		}
		last = e.Offset
	}
}

func TestInspectorShowsThatRetentionRemovedTheFirstFewMessages(t *testing.T) {
	url := mq.StreamURL(t)
	c := newCreek(t, shortLived)
	c.cfg.Inspector, c.store.kept[c.queue] = dialBrokerStore(t, rig.Timeout, url), -1
	c.overflow(0)
	gaps := c.watchGaps(nil)
	e := c.take(c.reader(), 1)[0]
	if got := gaps.all(); len(got) != 1 || got[0].Position != -1 || got[0].Compressed {
		t.Errorf("it began at %d after the gaps %+v", e.Offset, got)
	}
}

func TestStreamThatIsMadeAgainIsReadFromItsBeginning(t *testing.T) {
	for _, by := range []string{"a running reader", "the next reader", "someone else"} {
		t.Run(by, func(t *testing.T) {
			c := newCreek(t, stream.Options{})
			gaps := c.watchGaps(nil)
			c.fill(5)
			r := c.reader()
			c.expect(r, 0, 1, 2, 3, 4)
			if by != "a running reader" {
				c.must(r.Close(c.ctx))
			}
			mq.Delete(t, c.queue)
			switch by {
			case "a running reader":
				gaps.wait(t, 1)
				c.becomes(r, health.Subscribed)
				c.fill(9)
			case "the next reader":
				r = c.reader()
				c.fill(9)
			default:
				mq.Declare(t, c.queue, "stream", nil)
				c.fill(2)
				r = c.reader()
			}
			c.expect(r, 5, 6)
			if got := gaps.all(); len(got) != 1 || got[0].Position != 4 || got[0].Next != 0 {
				t.Errorf("the gaps were %+v", got)
			}
		})
	}
}

func TestStreamReportsAPositionThatTheBrokerStoreLostToRetention(t *testing.T) {
	url := mq.StreamURL(t)
	c := newCreek(t, shortLived)
	store, err := brokerstore.Dial(c.ctx, url)
	c.must(err)
	t.Cleanup(func() { _ = store.Close() })
	c.fill(3)
	c.cfg.Group, c.cfg.Store = "g", store
	r := c.reader()
	c.expect(r, 0, 1)
	c.must(r.Close(c.ctx))
	c.overflow(40)
	c.cfg.From = stream.End() // which is for a new group only

	gaps := c.watchGaps(nil)
	e := c.take(c.reader(), 1)[0]
	if got := gaps.all(); len(got) != 1 || got[0].Next != e.Offset {
		t.Errorf("it resumed at %d after the gaps %+v", e.Offset, got)
	}
}
