package pipe

import (
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a Pipe and a broker with the queue "q", on virtual time.
type fixture struct {
	*Pipe
	t      *testing.T
	server *server.Server

	publishing atomic.Uint32 // the channel of the latest basic.publish
	muted      atomic.Uint32 // the broker gets no frames of this channel
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	bubble.Test(t, func(t *testing.T) {
		f := &fixture{t: t, server: server.New()}
		defer f.server.Close()
		conn, err := link.Dial(t.Context(), link.Config{
			Logger: slog.New(slog.DiscardHandler), Heartbeat: 10 * time.Second, Timeout: 10 * time.Second, BackOff: link.NewBackOff,
			NetDial: func(context.Context, string, string) (net.Conn, error) {
				c, err := f.server.Connect()
				return mutingConn{c, f}, err
			},
		}, []string{"amqp://guest:guest@localhost"})
		wantError(t, err, nil, "")
		defer conn.Close()
		_, err = link.Do(t.Context(), conn.Consume, func(s *link.Session) (topology.Found, error) {
			return new(topology.Declarer).Queue(s, &topology.Queue{Name: "q", Durable: true, Args: topology.QuorumArgs(false)})
		})
		wantError(t, err, nil, "")
		f.Pipe = New(conn, 128)
		wantError(t, f.Publish(f.within(time.Minute), &Item{Key: "nowhere"}), nil, "") // opens the channel
		test(t, f)
	})
}

// corruptBody is a body whose frame a mutingConn spoils, so that the broker closes the connection.
const corruptBody = "corrupt"

// A mutingConn drops the frames of the muted channel. Each write must hold whole frames.
type mutingConn struct {
	net.Conn
	f *fixture
}

func (c mutingConn) Write(p []byte) (int, error) {
	if p[0] == 'A' { // the protocol header
		return c.Conn.Write(p)
	}
	for rest := p; len(rest) > 0; {
		channel, frame := uint32(binary.BigEndian.Uint16(rest[1:])), rest[:8+binary.BigEndian.Uint32(rest[3:])]
		if rest = rest[len(frame):]; frame[0] == 1 && binary.BigEndian.Uint32(frame[7:]) == 60<<16|40 {
			c.f.publishing.Store(channel)
		}
		if end := len(frame) - 1; string(frame[7:end]) == corruptBody {
			frame = append(frame[:end:end], 0)
		}
		if channel == 0 || channel != c.f.muted.Load() {
			if _, err := c.Conn.Write(frame); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (f *fixture) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), d)
	f.t.Cleanup(cancel)
	return ctx
}

// sendAll sends the Items, and returns the number of writes of each.
func (f *fixture) sendAll(items ...*Item) []atomic.Int32 {
	writes := make([]atomic.Int32, len(items))
	for i, it := range items {
		it.OnWritten = func(*link.Session) { writes[i].Add(1) }
		send(f.t, f.Pipe, it)
	}
	synctest.Wait()
	return writes
}

func (f *fixture) wantResults(items []*Item, want ...error) {
	f.t.Helper()
	for i, it := range items {
		ctx := f.within(time.Minute)
		if wantError(f.t, f.Wait(ctx, it), want[i], ""); ctx.Err() != nil {
			f.t.Fatalf("Item %d has no result", i)
		}
	}
}

// wantQueue checks the IDs in "q", apart from duplicates.
func (f *fixture) wantQueue(want ...string) {
	f.t.Helper()
	var got []string
	messages, _ := f.server.Messages("q")
	for _, m := range messages {
		if !slices.Contains(got, m.Properties.MessageID) {
			got = append(got, m.Properties.MessageID)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("the queue has %v, want %v", got, want)
	}
}

func TestEachItemGetsItsOwnResult(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*Item)
		want  error
	}{
		"returned":              {func(it *Item) { it.Key = "missing" }, ErrUnroutable},
		"cannot be encoded":     {func(it *Item) { it.Message.Headers = amqp.Table{"a": []string{}} }, ErrInvalid},
		"missing exchange":      {func(it *Item) { it.Exchange = "missing" }, ErrUnroutable},
		"closes the channel":    {func(it *Item) { it.Message.UserId = "another" }, ErrRefused},
		"closes the connection": {func(it *Item) { it.Message.Body = []byte(corruptBody) }, ErrUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(_ *testing.T, f *fixture) {
				items := []*Item{item("a"), item("bad"), item("b"), item("c")}
				c.spoil(items[1])
				f.server.BlockPublishers(true) // so that all are in flight together
				f.sendAll(items...)
				f.server.BlockPublishers(false)
				f.wantResults(items, nil, c.want, nil, nil)
				f.wantQueue("a", "b", "c")
			})
		})
	}
}

func TestANackIsRefused(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.server.NackPublishes(true)
		wantError(t, f.Publish(f.within(time.Minute), item("a")), ErrRefused, "full or unavailable")
	})
}

func TestResendAfterALostConnection(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.server.BlockPublishers(true)
		items := []*Item{item("a"), item("b"), item("c")}
		writes := f.sendAll(items...)
		wantError(t, f.Publish(f.within(time.Millisecond), item("abandoned")), ErrUnconfirmed, "")
		f.server.DropConnections()
		f.server.BlockPublishers(false)
		f.wantResults(items, nil, nil, nil)
		wantError(t, f.Publish(f.within(time.Minute), item("d")), nil, "")
		f.wantQueue("a", "b", "c", "d")
		if n := writes[0].Load(); n != 2 {
			t.Errorf("it was written %d times, want 2", n)
		}
	})
}

func TestAHungChannelIsReplaced(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.muted.Store(f.publishing.Load())
		wantError(t, f.Publish(f.within(time.Minute), item("a")), nil, "")
		f.wantQueue("a")
	})
}

func TestAnAlarmCausesNoResend(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.server.BlockPublishers(true)
		it := item("a")
		writes := f.sendAll(it)
		wantError(t, f.Wait(f.within(20*time.Second), it), ErrUnconfirmed, "")
		f.server.BlockPublishers(false)
		f.wantResults([]*Item{it}, nil)
		if synctest.Wait(); writes[0].Load() != 1 {
			t.Errorf("it was written %d times", writes[0].Load())
		}
	})
}

func TestSlowStartAfterAReconnect(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.server.DropConnections()
		synctest.Wait()
		wantError(t, f.Publish(f.within(time.Minute), item("first")), nil, "")
		f.server.BlockPublishers(true)
		items := make([]*Item, 100)
		for i := range items {
			items[i] = item(strconv.Itoa(i))
		}
		if writes := f.sendAll(items...); writes[1].Load() != 1 || writes[2].Load() != 0 {
			t.Error("one confirm should allow exactly two Items in flight")
		}
		f.server.BlockPublishers(false)
		f.wantResults(items, make([]error, len(items))...)
	})
}

func TestSendWaitsForRoom(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := manualPipe(t)
		large := item("large")
		large.Message.Body = make([]byte, maxBytes/p.limit) // it counts as two
		send(t, p, large)
		for range p.limit - 2 {
			send(t, p, item("small"))
		}
		next := func(ctx context.Context) error { return p.Send(ctx, item("next")) }
		sent := blocked(t, next)
		p.Resolve(nil, large)
		wantError(t, <-sent, nil, "")
		if large.Message.Body != nil {
			t.Error("an Item with a result keeps its body")
		}

		wantError(t, next(t.Context()), nil, "")
		sent = blocked(t, next)
		p.Abort()
		wantError(t, <-sent, ErrClosed, "")
	})
}

func TestCloseWaitsForResults(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := manualPipe(t)
		it := send(t, p, item("a"))
		closed := blocked(t, p.Close)
		wantError(t, p.Send(t.Context(), item("late")), ErrClosed, "")
		p.Resolve(ErrRefused, it)
		wantError(t, <-closed, nil, "")
	})
}

func TestCloseThatTimesOutCallsEachCallbackOnce(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.server.BlockPublishers(true)
		results := make(chan error, 4)
		a, b := item("a"), item("b")
		a.OnResult = func(err error) { results <- err; panic("a faulty hook") }
		b.OnResult = a.OnResult
		f.sendAll(a, b)
		wantError(t, f.Publish(f.within(time.Millisecond), item("abandoned")), ErrUnconfirmed, "")
		wantError(t, f.Close(f.within(time.Millisecond)), ErrUnconfirmed, "2 in flight at Close")
		if synctest.Wait(); len(results) != 2 {
			t.Fatalf("%d calls, want 2", len(results))
		}
		wantError(t, <-results, ErrUnconfirmed, "closed first")
	})
}
