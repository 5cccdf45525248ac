package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	streamclient "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
)

var (
	noCodec   = streamclient.Compression{}.None()
	gzipCodec = streamclient.Compression{}.Gzip()
)

// official returns a connection of RabbitMQ's own stream client.
func (b *bed) official() *streamclient.Environment {
	b.t.Helper()
	u, err := url.Parse(mq.StreamURL(b.t))
	b.must(err)
	port, _ := strconv.Atoi(u.Port())
	env, err := streamclient.NewEnvironment(streamclient.NewEnvironmentOptions().SetUri(u.String()).SetRPCTimeout(rig.Timeout).
		SetAddressResolver(streamclient.AddressResolver{Host: u.Hostname(), Port: port})) // a container advertises a name of its own
	b.must(err)
	b.t.Cleanup(func() { _ = env.Close() })
	return env
}

// A batchBed is a stream that the official client writes to as well.
type batchBed struct {
	*creek
	env  *streamclient.Environment
	gaps *journal[stream.GapError]
}

func newBatchBed(t *testing.T, inspected bool) *batchBed {
	t.Helper()
	streamURL := mq.StreamURL(t)
	c := newCreek(t, stream.Options{})
	if inspected {
		c.cfg.Inspector = dialBrokerStore(t, rig.Timeout, streamURL)
	}
	return &batchBed{c, c.official(), c.watchGaps(nil)}
}

// batch appends n messages as one batch, and numbers them as fill does.
func (b *batchBed) batch(codec streamclient.Compression, n int) {
	b.t.Helper()
	producer, err := b.env.NewProducer(b.queue, streamclient.NewProducerOptions().SetSubEntrySize(100).SetCompression(codec))
	b.must(err)
	defer producer.Close() //nolint:errcheck // all is confirmed
	confirms := producer.NotifyPublishConfirmation()
	messages := make([]message.StreamMessage, n)
	for i := range messages {
		m := streamamqp.NewMessage([]byte("x"))
		m.Properties = &streamamqp.MessageProperties{MessageID: strconv.Itoa(b.sent)}
		messages[i] = m
		b.sent++
	}
	b.must(producer.BatchSend(messages))
	for n > 0 {
		n -= len(rig.Receive(b.t, "a confirm", confirms))
	}
}

// positions stores n positions of another client, each at an offset of its own.
func (b *batchBed) positions(n int) {
	b.t.Helper()
	for i := range int64(n) {
		b.must(b.env.StoreOffset("other", b.queue, i+1))
		for stored := int64(0); stored != i+1 && b.ctx.Err() == nil; {
			stored, _ = b.env.QueryOffset("other", b.queue)
		}
	}
}

// gapsAre checks the compressed gaps, each as its Position and Next.
func (b *batchBed) gapsAre(want ...[2]int64) {
	b.t.Helper()
	got := b.gaps.wait(b.t, len(want))
	for i, gap := range got {
		if i >= len(want) || gap != (stream.GapError{Stream: b.queue, Position: want[i][0], Next: want[i][1], Compressed: true}) {
			b.t.Fatalf("the gaps are %+v, want %v", got, want)
		}
	}
}

// running starts a Reader, and leaves its messages to the test.
func (b *batchBed) running() *stream.Reader {
	r := b.reader()
	b.start(r, health.Subscribed)
	return r
}

func TestCompressedBatchIsAGapInEveryCodec(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]streamclient.Compression{
		"gzip": gzipCodec, "snappy": noCodec.Snappy(), "lz4": noCodec.Lz4(), "zstd": noCodec.Zstd(),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBatchBed(t, true)
			b.fill(2)
			b.batch(codec, 5)
			b.fill(1)
			b.batch(codec, 1) // as short as a stored position
			b.batch(noCodec, 2)
			r := b.reader()
			b.expectEventually(r, 0, 1, 7, 9, 10)
			b.gapsAre([2]int64{1, 7}, [2]int64{7, 9})
			if s := r.Status(); s.Losses != 2 || !strings.Contains(fmt.Sprint(s.LastLoss), "turn compression off") {
				t.Errorf("%d losses, the last: %v", s.Losses, s.LastLoss)
			}
		})
	}
}

// expectEventually is expect for a Reader whose connection RabbitMQ 3 closes, so that it may repeat a message.
func (b *batchBed) expectEventually(r *stream.Reader, ids ...int) {
	b.t.Helper()
	if mq.AtLeast(b.t, 4, 0) {
		b.expect(r, ids...)
		return
	}
	for done := -1; len(ids) > 0; {
		e := b.take(r, 1)[0]
		id, _ := strconv.Atoi(e.ID)
		if id > done && id != ids[0] {
			b.t.Fatalf("got message %d, want %d", id, ids[0])
		}
		if e.Ack() == nil && id > done {
			done, ids = id, ids[1:]
		}
	}
}

func TestCompressedBatchAtTheStartAndAtTheResumePoint(t *testing.T) {
	t.Parallel()
	for name, position := range map[string]int64{"no position": -1, "at its first message": 0, "within it": 2} {
		t.Run(name, func(t *testing.T) {
			b := newBatchBed(t, true)
			b.batch(gzipCodec, 5)
			b.fill(1)
			if position >= 0 {
				b.store.kept[b.queue] = position
			}
			b.watchGaps(errBoom)
			r := b.reader()
			if _, err := r.Next(b.ctx); !errors.Is(err, errBoom) {
				t.Fatalf("Next returned %v", err)
			}
			b.must(r.Close(b.ctx))
			b.storedIs(position)

			b.gaps = b.watchGaps(nil)
			b.expectEventually(b.reader(), 5)
			b.gapsAre([2]int64{position, 5})
		})
	}
}

func TestCompressedBatchAtTheEndIsReportedOnce(t *testing.T) {
	t.Parallel()
	for _, inspected := range []bool{true, false} {
		t.Run(fmt.Sprint("inspected ", inspected), func(t *testing.T) {
			b := newBatchBed(t, inspected)
			b.fill(2)
			b.batch(gzipCodec, 5)
			r := b.reader()
			b.expectEventually(r, 0, 1)
			want := [2]int64{1, 2}
			if inspected && !mq.AtLeast(t, 4, 0) {
				want[1] = 7
			}
			b.gapsAre(want)
			if b.fill(1); !inspected && !mq.AtLeast(t, 4, 0) {
				rig.Eventually(t, "Status says why it stands", func() bool { return strings.Contains(fmt.Sprint(r.Status().Err), "compression") })
				b.must(r.Rewind(b.ctx, stream.AtOffset(7)))
			}
			b.expectEventually(r, 7)
			b.gapsAre(want)
		})
	}
}

func TestStreamOfOnlyCompressedBatches(t *testing.T) {
	t.Parallel()
	for _, inspected := range []bool{true, false} {
		t.Run(fmt.Sprint("inspected ", inspected), func(t *testing.T) {
			b := newBatchBed(t, inspected)
			b.running()
			b.batch(gzipCodec, 40)
			if !inspected && mq.AtLeast(t, 4, 0) {
				b.logged(`level=WARN msg="ackq: offsets with no message`)
			} else if gap := b.gaps.wait(t, 1)[0]; !gap.Compressed || gap.Position != -1 {
				t.Errorf("the gap is %+v", gap)
			}
		})
	}
}

func TestEndOfAStreamThatEndsInACompressedBatch(t *testing.T) {
	t.Parallel()
	for _, inspected := range []bool{true, false} {
		t.Run(fmt.Sprint("inspected ", inspected), func(t *testing.T) {
			b := newBatchBed(t, inspected)
			b.fill(20)
			b.batch(gzipCodec, 5)
			if b.cfg.From = stream.End(); !inspected && !mq.AtLeast(t, 4, 0) {
				_, err := stream.New(b.ctx, b.conn, b.cfg)
				dialWantErr(t, err, "set Config.Inspector")
				return
			}
			r := b.reader()
			b.fill(1)
			b.expectEventually(r, 25)
			if inspected {
				b.gapsAre()
			}
		})
	}
}

func TestCompressedBatchAfterATimeIsAGap(t *testing.T) {
	b := newBatchBed(t, true)
	b.fill(1)
	from := time.Now().Add(time.Second).Truncate(time.Second)
	time.Sleep(time.Until(from))
	b.batch(gzipCodec, 5)
	b.fill(1)
	b.cfg.From = stream.AtTime(from)
	b.expectEventually(b.reader(), 6)
	b.gapsAre([2]int64{0, 6})
}

func TestHoleThatCannotBeCheckedIsLogged(t *testing.T) {
	t.Parallel()
	for _, reason := range []string{"set Config.Inspector", "the Inspector has failed"} {
		t.Run(reason, func(t *testing.T) {
			b := newBatchBed(t, false)
			if !mq.AtLeast(t, 4, 0) {
				t.Skip("RabbitMQ 3 passes over no batch")
			}
			if strings.Contains(reason, "failed") {
				store := dialBrokerStore(t, rig.Timeout, mq.StreamURL(t))
				b.must(store.Close())
				b.cfg.Inspector = store
			}
			b.batch(gzipCodec, 5)
			b.fill(1)
			b.batch(gzipCodec, 40)
			b.fill(1)
			b.expect(b.reader(), 5, 46)
			b.logged("from=0 to=4 ")
			b.logged("from=6 to=45 ")
			b.logged(reason)
		})
	}
}

func TestWrappedBrokerStoreIsTheInspector(t *testing.T) {
	b := newBatchBed(t, false)
	b.cfg.Group, b.cfg.Store = "g", struct{ offset.Store }{dialBrokerStore(t, rig.Timeout, mq.StreamURL(t))}
	b.fill(1)
	b.positions(3)
	b.batch(gzipCodec, 2)
	b.positions(2)
	b.fill(1)
	b.expectEventually(b.reader(), 0, 3)
	if got := b.gaps.all(); len(got) != 1 || !got[0].Compressed || got[0].Next != 6 {
		t.Errorf("the gaps are %+v", got)
	}
}

// A member loses its lock and its subscription at once, and may see either first.
func TestMemberLearnsOfACompressedBatchFromOneLostConnection(t *testing.T) {
	t.Parallel()
	if mq.AtLeast(t, 4, 0) {
		t.Skip("only RabbitMQ 3 closes the connection")
	}
	for try := range 4 {
		t.Run(strconv.Itoa(try), func(t *testing.T) {
			b := newBatchBed(t, true)
			b.cfg.Group = "g"
			b.fill(1)
			b.batch(gzipCodec, 2)
			b.fill(1)
			b.expectEventually(b.reader(), 0, 3)
			if n := b.conn.Status().Reconnects; n > 1 {
				t.Errorf("the Conn reconnected %d times", n)
			}
		})
	}
}

func TestInspectorUsesTLSAndTheStoresCredentials(t *testing.T) {
	b := newBatchBed(t, false)
	through, config := lossyTLSRelay(t, new(atomic.Bool))
	u, err := url.Parse(through)
	b.must(err)
	login := u.User
	u.User = url.User("nobody")
	store, err := brokerstore.Dialer{TLS: config, Timeout: rig.Timeout}.DialWithCredentials(b.ctx, func(context.Context) (string, string, error) {
		password, _ := login.Password()
		return login.Username(), password, nil
	}, u.String())
	b.must(err)
	t.Cleanup(func() { _ = store.Close() })
	b.cfg.Inspector = store
	b.batch(gzipCodec, 2)
	b.fill(1)
	b.expectEventually(b.reader(), 2)
	b.gapsAre([2]int64{-1, 2})
}

func TestStoredPositionsAreNoCompressedBatches(t *testing.T) {
	t.Parallel()
	for _, inspected := range []bool{true, false} {
		t.Run(fmt.Sprint("inspected ", inspected), func(t *testing.T) {
			b := newBatchBed(t, inspected)
			r := b.running()
			if b.positions(3); inspected { // without one, so many at the start are taken for retention
				b.positions(40)
			}
			for _, n := range []int{1, 50, 2} {
				b.batch(noCodec, 2)
				b.positions(n)
			}
			b.expect(r, 0, 1, 2, 3, 4, 5)
			time.Sleep(4500 * time.Millisecond) // for two looks at the end, which is positions
			b.fill(1)
			b.expect(r, 6)
			b.gapsAre()
			if s := r.Status(); s.Losses > 0 || s.LastErr != nil || inspected && b.logs.Count("offsets with no message") > 0 {
				t.Errorf("%d losses, and the error %v", s.Losses, s.LastErr)
			}
		})
	}
}
