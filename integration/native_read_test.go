package integration_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	streamclient "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/stream"
)

func TestNativeAndAMQPResumeFromEachOthersPositions(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"file", "broker"} {
		t.Run(store, func(t *testing.T) {
			c := newNativeCreek(t, stream.Options{})
			c.cfg.Group, c.cfg.Store = "g", dialBrokerStore(t, rig.Timeout, mq.StreamURL(t))
			if store == "file" {
				file, err := offset.OpenFile(filepath.Join(t.TempDir(), "offsets"))
				c.must(err)
				t.Cleanup(func() { _ = file.Close() })
				c.cfg.Store = file
			}
			gaps, fast := c.watchGaps(nil), c.cfg.Transport
			for turn, transport := range []stream.Transport{nil, fast, nil, fast} {
				c.fill(5) // so each turn ends inside a chunk, and stored positions lie between chunks
				c.cfg.Transport = transport
				r := c.reader()
				c.expect(r, 3*turn, 3*turn+1, 3*turn+2)
				c.must(r.Close(c.ctx))
			}
			if got := gaps.all(); len(got) > 0 {
				t.Errorf("the gaps were %+v", got)
			}
		})
	}
}

func TestNativeAndAMQPMembersShareAGroup(t *testing.T) {
	c := newNativeCreek(t, stream.Options{Partitions: 4})
	var ledger rig.Ledger
	fast := c.member(c.url, acker(&ledger))
	c.cfg.Transport = nil
	c.fillEach(&ledger, 50)
	plain := c.member(c.url, acker(&ledger))
	c.reads([]int{2, 2}, fast, plain)
	c.fillEach(&ledger, 50)
	ledger.Wait(t)
	c.must(plain.Close(c.ctx))
	c.fillEach(&ledger, 50)
	if ledger.Wait(t); len(ledger.Duplicates()) > 0 || plain.Status().Acked == 0 {
		t.Errorf("%v, of which the AMQP member had %d", &ledger, plain.Status().Acked)
	}
}

func TestNativeReadsBatchesInEveryCodec(t *testing.T) {
	b := newBatchBed(t, false)
	codec := streamclient.Compression{}
	for _, with := range []streamclient.Compression{codec.Gzip(), codec.Snappy(), codec.None(), codec.Lz4(), codec.Zstd()} {
		b.batch(with, 10)
		b.fill(1)
	}
	b.batch(codec.Gzip(), 10)
	for _, from := range []int{0, 14, 61} { // inside a batch too
		b.cfg.Store, b.cfg.From = nil, stream.AtOffset(int64(from))
		r := b.reader()
		for i, e := range b.take(r, b.sent-from) {
			if want := from + i; e.ID != strconv.Itoa(want) || e.Offset != int64(want) {
				t.Fatalf("from %d, got message %s at offset %d, want %d", from, e.ID, e.Offset, want)
			}
		}
	}
	b.cfg.From = stream.End()
	r := b.reader()
	b.batch(codec.Zstd(), 2)
	if b.expect(r, b.sent-2, b.sent-1); len(b.gaps.all()) > 0 {
		t.Errorf("the gaps were %+v", b.gaps.all())
	}
}

// publishValues appends a message for each filter value, each in a chunk of its own. Their IDs count up.
func (c *creek) publishValues(pub *stream.Publisher, size int, values ...string) {
	c.t.Helper()
	for _, value := range values {
		m := envelope.Message{ID: strconv.Itoa(c.sent), Body: make([]byte, size)}
		if c.sent++; value != "" {
			m.Headers = map[string]any{stream.FilterHeader: value}
		}
		c.must(pub.Publish(c.ctx, "", m))
	}
}

func TestNativeFilterIsAppliedByTheBroker(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	fast, gaps := c.cfg.Transport, c.watchGaps(nil)
	const large = 100 << 10
	for _, c.cfg.Transport = range []stream.Transport{nil, fast} {
		pub := c.publisher("")
		c.publishValues(pub, 0, "eu", "", "uk")
		c.publishValues(pub, large, slices.Repeat([]string{"us"}, 15)...)
	}
	c.cfg.Filter = stream.Filter{Values: []string{"eu", "uk"}}
	r := c.reader()
	c.expect(r, 0, 2, 18, 20)
	c.storedBecomes(int64(c.sent) - 1) // past the last 15, which never arrive
	c.lagBecomes(r, 0)
	if got := c.streamProxy.Traffic().BytesToClient; got > 10*large { // it may look at the first and last chunk a few times
		t.Errorf("%d bytes arrived, of %d that were left out", got, 30*large)
	}

	// In one chunk the broker cannot part them.
	pub := c.publisher("")
	for i := range 300 {
		_, err := pub.Send(c.ctx, "", envelope.Message{ID: strconv.Itoa(c.sent), Headers: map[string]any{stream.FilterHeader: []string{"us", "eu", "fr"}[i%3]}})
		c.must(err)
		c.sent++
	}
	for id := 37; id < c.sent; id += 3 {
		c.expect(r, id)
	}
	c.storedBecomes(int64(c.sent) - 1)

	c.cfg.Store, c.cfg.Filter = nil, stream.Filter{Values: []string{"uk"}, Unfiltered: true}
	if c.expect(c.reader(), 1, 2, 19, 20); len(gaps.all()) > 0 {
		t.Errorf("the gaps were %+v", gaps.all())
	}
}

func TestNativeFilterDoesNotKeepStoringPositions(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.cfg.Group, c.cfg.Store = "g", dialBrokerStore(t, rig.Timeout, mq.StreamURL(t))
	c.cfg.Filter = stream.Filter{Values: []string{"eu"}}
	c.publishValues(c.publisher(""), 0, "eu", "us", "us")
	r := c.reader()
	c.expect(r, 0)
	rig.Eventually(t, "the position after the last message is stored", func() bool {
		position, _, err := c.cfg.Store.Load(c.ctx, "g", c.queue)
		return err == nil && position == 2
	})
	// Each look at the end takes some bytes. A position that followed the stored ones would have moved by then.
	for range 3 {
		before := c.streamProxy.Traffic().BytesToBroker
		rig.Eventually(t, "it has looked again", func() bool { return c.streamProxy.Traffic().BytesToBroker > before+int64(3*len(c.queue)/2) })
	}
	if s := r.Status(); r.Progress()[0].Position != 2 || s.Lag.Messages != 0 {
		t.Errorf("it is at %+v with the lag %+v", r.Progress(), s.Lag)
	}
}

func TestNativeFilterOnTheOfficialClientsMessages(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	producer, err := c.official().NewProducer(c.queue, streamclient.NewProducerOptions().SetFilter(
		streamclient.NewProducerFilter(func(m message.StreamMessage) string { return fmt.Sprint(m.GetApplicationProperties()["region"]) })))
	c.must(err)
	defer producer.Close() //nolint:errcheck // all is confirmed
	confirms := producer.NotifyPublishConfirmation()
	var batch []message.StreamMessage
	for id := range 200 { // enough that most chunks have several
		m := streamamqp.NewMessage(nil)
		m.Properties, m.ApplicationProperties = &streamamqp.MessageProperties{MessageID: strconv.Itoa(id)}, map[string]any{"region": []string{"us", "eu"}[id%2]}
		batch = append(batch, m)
	}
	c.must(producer.BatchSend(batch))
	for n := 0; n < len(batch); {
		n += len(rig.Receive(t, "a confirm", confirms))
	}

	c.cfg.Filter = stream.Filter{Values: []string{"eu"}}
	for _, position := range []int64{198, -1} { // inside the last chunk, and before the first
		c.store.kept[c.queue] = position
		r := c.reader()
		go func() { _, _ = r.Next(c.ctx) }()
		rig.Eventually(t, "it has said what to set", func() bool { return strings.Contains(fmt.Sprint(r.Status().Err), "Config.Filter.Value") })
		c.must(r.Close(c.ctx))
		if got := c.stored(c.queue); got > max(position, 0) { // the first chunk may hold only message 0
			t.Errorf("the position went from %d to %d", position, got)
		}
	}

	c.cfg.Filter.Value = func(e *envelope.Envelope) string { return fmt.Sprint(e.Headers["region"]) }
	c.expect(c.reader(), 1, 3)
}

func TestNativeFilterReportsWhatRetentionRemoved(t *testing.T) {
	c := newNativeCreek(t, shortLived)
	c.cfg.Filter, c.store.kept[c.queue] = stream.Filter{Values: []string{"eu"}}, -1
	c.overflow(10)
	c.publishValues(c.publisher(""), 0, "eu")
	gaps := c.watchGaps(nil)
	e := c.take(c.reader(), 1)[0]
	if got := gaps.all(); len(got) != 1 || got[0].Position != -1 || got[0].Next < 10 || got[0].Next >= e.Offset {
		t.Errorf("it began at %d after the gaps %+v", e.Offset, got)
	}
}

func (c *creek) lagBecomes(r *stream.Reader, want int64) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprint("the lag is ", want), func() bool { lag := r.Status().Lag; return lag != nil && lag.Messages == want })
}

func TestNativeLagIsInStatusAndTheMetrics(t *testing.T) {
	mq.StreamURL(t)
	t.Parallel()
	s := newScope(newBed(t, "stream"))
	c := newCreekOn(s.bed, stream.Options{Partitions: 2})
	c.cfg.Group, c.cfg.Store, c.cfg.Prefetch = "g", dialBrokerStore(t, rig.Timeout, mq.StreamURL(t)), prefetch.Fixed(5)
	r := c.reader()
	if lag := r.Status().Lag; lag != nil {
		t.Errorf("before it has started, the lag is %+v", lag)
	}
	c.start(r, health.Subscribed)
	c.lagBecomes(r, 0)
	rig.Eventually(t, "both partitions are known", func() bool { return len(r.Status().Lag.Partitions) == 2 })
	c.append(c.partition(1), 40, 0)
	c.lagBecomes(r, 40)
	if got := r.Status().Lag.Partitions; !slices.Equal(got, []health.PartitionLag{{Partition: 0}, {Partition: 1, Messages: 40}}) {
		t.Errorf("got %+v", got)
	}
	s.reaches("ackq.stream.lag", "messaging.destination.partition.id=1", 40)

	held := c.take(r, 1)[0]
	for range 39 {
		c.ack(c.take(r, 1)...)
	}
	c.lagBecomes(r, 1)
	c.must(held.Commit(c.ctx)) // which appends a position, and no message
	c.lagBecomes(r, 0)
	s.reaches("ackq.stream.lag", "messaging.destination.partition.id=1", 0)
}

func TestNativeCreditBoundsWhatASlowHandlerIsSent(t *testing.T) {
	c := newNativeCreek(t, stream.Options{Partitions: 8}) // so that each has 2 MiB
	const n, size = 400, 50 << 10
	for range n / 4 {
		c.append(c.partition(0), 4, size)
	}
	c.cfg.Assign = []int{0}
	r := c.reader()
	first := c.take(r, 1)[0]
	c.lagBecomes(r, n)
	c.append(c.partition(0), 1, 0)
	c.lagBecomes(r, n+1) // this answer comes behind all that the broker has credit for
	if got := c.streamProxy.Traffic().BytesToClient; got > n*size/2 {
		t.Errorf("%d of %d bytes have arrived", got, n*size)
	}
	c.ack(first)
	for id := 1; id < n; id++ {
		c.expect(r, id)
	}
}

func TestNativeReaderEndsWithItsTransport(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.fill(2)
	r, fast := c.reader(), c.cfg.Transport.(interface{ Close() error })
	err := r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error {
		if c.ack(e); e.Offset == 1 {
			return fast.Close()
		}
		return nil
	})
	if !errors.Is(err, stream.ErrClosed) {
		t.Errorf("Run returned %v", err)
	}
	c.says(err, "the Transport is closed")
	c.storedIs(1)
	_, err = stream.New(c.ctx, c.conn, c.cfg)
	c.says(err, "the Transport is closed")
	rig.Eventually(t, "its connections are closed", func() bool { return c.streamProxy.Open() == 0 })
}
