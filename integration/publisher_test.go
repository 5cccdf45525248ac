package integration_test

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/field"
	connhandle "github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

func pubNew(t *testing.T, conn *broker.Conn, cfg publisher.Config) *publisher.Publisher {
	t.Helper()
	pub, err := publisher.New(dialCtx(t, rig.Timeout), conn, cfg)
	dialMust(t, err)
	return pub
}

// A pubFixture is a Publisher, whose channel is open, behind a proxy, and an
// empty queue.
type pubFixture struct {
	*publisher.Publisher
	conn  *broker.Conn
	proxy *proxy.Proxy
	queue string
}

func pubSetup(t *testing.T, kind string, cfg publisher.Config) pubFixture {
	t.Helper()
	queue := mq.Queue(t)
	mq.Declare(t, queue, kind, nil)
	p, url := mq.Proxy(t)
	conn, _ := dialConn(t, broker.Dialer{}, url)
	f := pubFixture{pubNew(t, conn, cfg), conn, p, queue}
	pubAll(t, f.Publisher, queue, "first")
	pubWantIDs(t, queue, "first")
	return f
}

func (f pubFixture) send(t *testing.T, key string, m envelope.Message) *publisher.Receipt {
	t.Helper()
	r, err := f.Send(dialCtx(t, rig.Timeout), key, m)
	dialMust(t, err)
	return r
}

// written waits until n messages have left the client, besides pubSetup's.
func (f pubFixture) written(t *testing.T, n int) {
	t.Helper()
	rig.Eventually(t, "the messages are written", func() bool { return f.proxy.Sent(proxy.Basic, proxy.BasicPublish) > n })
}

func pubEachType(t *testing.T, test func(*testing.T, pubFixture)) {
	t.Helper()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		t.Parallel()
		test(t, pubSetup(t, kind, publisher.Config{}))
	})
}

func pubAll(t *testing.T, pub *publisher.Publisher, key string, ids ...string) {
	t.Helper()
	for _, id := range ids {
		dialMust(t, pub.Publish(dialCtx(t, rig.Timeout), key, envelope.Message{ID: id}))
	}
}

// pubWant fails unless err is want, which may be nil, and none of the other errors.
func pubWant(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	for _, other := range []error{publisher.ErrInvalid, publisher.ErrUnroutable, publisher.ErrRefused, publisher.ErrUnconfirmed, publisher.ErrClosed} {
		if errors.Is(err, other) && !errors.Is(want, other) {
			t.Fatalf("%v is also %v", err, other)
		}
	}
}

func pubWantIDs(t *testing.T, queue string, want ...string) {
	t.Helper()
	var got []string
	for _, d := range mq.Take(t, queue, len(want)) {
		got = append(got, d.MessageId)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("took %q, want %q", got, want)
	}
}

// pubWantDistinct empties a queue, which must hold want in order, duplicates aside.
func pubWantDistinct(t *testing.T, queue string, want []string) {
	t.Helper()
	var got []string
	seen := map[string]bool{}
	for _, d := range mq.Take(t, queue, mq.Ready(t, queue)) {
		if !seen[d.MessageId] {
			seen[d.MessageId], got = true, append(got, d.MessageId)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the queue held %d distinct messages, want %d in order; the first are %q", len(got), len(want), got[:min(len(got), 20)])
	}
}

func TestPublishCarriesEveryField(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx, now, user := dialCtx(t, rig.Timeout), time.Unix(1700000000, 0), dialURI(t).Username
		dialMust(t, f.Publish(ctx, f.queue, envelope.Message{
			ID: "id", Body: []byte("body"), ContentType: "type", ContentEncoding: "encoding", CorrelationID: "\xff", ReplyTo: "reply",
			Type: "kind", AppID: "app", UserID: user, Timestamp: now, Priority: 4, TTL: time.Hour, Transient: true,
			Headers: map[string]any{
				"int": 1<<32 + 7, "uint64": uint64(1 << 40), "strings": []string{"a", "b"}, "nil": nil, "time": now, "bytes": []byte{0, 255},
				"nested": map[string]any{"list": []map[string]int{{"n": -1}}},
			},
		}))
		plain := f.send(t, f.queue, envelope.Message{})
		dialMust(t, plain.Wait(ctx))

		taken := mq.Take(t, f.queue, 2)
		d := taken[0]
		got := []any{
			d.MessageId, string(d.Body), d.ContentType, d.ContentEncoding, d.CorrelationId, d.ReplyTo,
			d.Type, d.AppId, d.UserId, d.Timestamp, d.Priority, d.Expiration, d.DeliveryMode, field.Decode(d.Headers),
		}
		want := []any{
			"id", "body", "type", "encoding", "\xff", "reply", "kind", "app", user, now, uint8(4), "3600000", amqp.Transient,
			map[string]any{
				"int": int64(1<<32 + 7), "uint64": int64(1 << 40), "strings": []any{"a", "b"}, "nil": nil, "time": now, "bytes": []byte{0, 255},
				"nested": map[string]any{"list": []any{map[string]any{"n": int64(-1)}}},
			},
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %v\nwant %v", got, want)
		}
		d = taken[1]
		if id, err := uuid.Parse(d.MessageId); err != nil || id.Version() != 7 || d.MessageId != plain.ID() || d.DeliveryMode != amqp.Persistent {
			t.Errorf("an empty message has ID %q and mode %d, want a persistent one with the UUIDv7 %q", d.MessageId, d.DeliveryMode, plain.ID())
		}
	})
}

func pubNested(depth int) map[string]any {
	m := map[string]any{"deep": 1}
	for range depth {
		m = map[string]any{"deep": m}
	}
	return m
}

func TestPublishRefusesWhatWouldCloseAConnection(t *testing.T) {
	t.Parallel()
	f, ctx, long := pubSetup(t, "classic", publisher.Config{}), dialCtx(t, rig.Timeout), strings.Repeat("x", 256)
	for says, m := range map[string]envelope.Message{
		"ID":              {ID: long},
		"a name of 256":   {Headers: map[string]any{long: 1}},
		`Headers["big"]`:  {Headers: map[string]any{"big": make([]byte, 131000)}},
		`Headers["deep"]`: {Headers: pubNested(33)},
		`Headers["list"]`: {Headers: map[string]any{"list": make([]bool, 8193)}},
		`Headers["nan"]`:  {Headers: map[string]any{"nan": math.NaN()}},
		`Headers["CC"]`:   {Headers: map[string]any{"CC": "one"}},
	} {
		err := f.Publish(ctx, f.queue, m)
		pubWant(t, err, publisher.ErrInvalid)
		dialWantErr(t, err, says)
	}
	_, err := f.Send(ctx, long, envelope.Message{})
	pubWant(t, err, publisher.ErrInvalid)
	dialWantErr(t, err, "routing key")
	pubAll(t, f.Publisher, f.queue, "next")
	if n := f.proxy.Sent(proxy.Basic, proxy.BasicPublish); n != 2 {
		t.Errorf("%d messages were sent, want only the 2 good ones", n)
	}
}

func TestPublishAtTheLimitsStaysReadable(t *testing.T) {
	t.Parallel()
	topoEachType(t, func(t *testing.T, kind broker.QueueType) {
		// The longest name, and a trip through the dead-letter exchange, make the broker add the most.
		queue := topoExisting{}.declare(t, topoLong)
		mq.Delete(t, queue)
		ctx := dialCtx(t, rig.Timeout)
		conn, _ := dialConn(t, broker.Dialer{}, mq.URL(t))
		dialMust(t, conn.DeclareQueue(ctx, queue, broker.QueueOptions{Type: kind, MessageTTL: time.Millisecond}))
		pub := pubNew(t, conn, publisher.Config{})
		for _, headers := range []map[string]any{pubNested(32), {"list": make([]bool, 8192)}} {
			dialMust(t, pub.Publish(ctx, queue, envelope.Message{Headers: headers}))
		}
		err := publisher.ErrInvalid
		for big := make([]byte, 131072); errors.Is(err, publisher.ErrInvalid); big = big[16:] {
			err = pub.Publish(ctx, queue, envelope.Message{Headers: map[string]any{"big": big}})
		}
		dialMust(t, err)
		mq.Take(t, queue+".dlq", 3)
	})
}

func TestPublishFromManyGoroutines(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx := dialCtx(t, rig.Timeout)
		// A second Publisher shares the socket, and the large bodies span frames.
		pubs := []*publisher.Publisher{f.Publisher, pubNew(t, f.conn, publisher.Config{MaxInFlight: 3})}
		var ledger rig.Ledger
		var wg sync.WaitGroup
		for g := range 16 {
			wg.Add(1)
			go func() {
				defer wg.Done()
				for i := range 25 {
					m := envelope.Message{ID: fmt.Sprint(g, "-", i), Body: make([]byte, i/24*200000)}
					ledger.Sent(m.ID)
					if err := pubs[g%2].Publish(ctx, f.queue, m); err != nil {
						t.Error(err)
					}
				}
			}()
		}
		wg.Wait()
		for _, d := range mq.Take(t, f.queue, 400) {
			ledger.Handled(d.MessageId)
		}
		if len(ledger.Lost()) > 0 || f.conn.Status().Reconnects > 0 {
			t.Errorf("%v; %+v", &ledger, f.conn.Status())
		}
	})
}

func TestPublishUnroutable(t *testing.T) {
	t.Parallel()
	ctx, nowhere := dialCtx(t, rig.Timeout), mq.Queue(t)
	conn, _ := dialConn(t, broker.Dialer{}, mq.URL(t))
	publish := func(cfg publisher.Config) error {
		return pubNew(t, conn, cfg).Publish(ctx, nowhere, envelope.Message{})
	}
	pubWant(t, publish(publisher.Config{}), publisher.ErrUnroutable)
	pubWant(t, publish(publisher.Config{AllowUnroutable: true}), nil)
	pubWant(t, publish(publisher.Config{Exchange: nowhere}), publisher.ErrUnroutable)
	pubWant(t, publish(publisher.Config{Exchange: nowhere, AllowUnroutable: true}), publisher.ErrUnroutable)
}

func TestReturnsFindTheirOwnMessage(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx, nowhere := dialCtx(t, rig.Timeout), mq.Queue(t)
		// Every message has the same ID and body. Only its route sets it apart.
		for _, by := range []string{"key", "CC", "BCC"} {
			var receipts []*publisher.Receipt
			for i := range 60 {
				key, m := []string{f.queue, f.queue, nowhere}[i%3], envelope.Message{ID: "same"}
				if by != "key" {
					key, m.Headers = nowhere, map[string]any{by: []string{key}}
				}
				receipts = append(receipts, f.send(t, key, m))
			}
			for i, r := range receipts {
				pubWant(t, r.Wait(ctx), []error{nil, nil, publisher.ErrUnroutable}[i%3])
			}
		}
		rig.Eventually(t, "the routed ones are queued", func() bool { return mq.Ready(t, f.queue) == 120 })
	})
}

func TestAWindowFullOfReturns(t *testing.T) {
	t.Parallel()
	f, ctx, nowhere := pubSetup(t, "classic", publisher.Config{}), dialCtx(t, rig.Timeout), mq.Queue(t)
	var receipts []*publisher.Receipt
	for range 3000 {
		receipts = append(receipts, f.send(t, nowhere, envelope.Message{}))
	}
	for _, r := range receipts {
		pubWant(t, r.Wait(ctx), publisher.ErrUnroutable)
	}
}

func TestNacksAmongAcks(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx, full := dialCtx(t, rig.Timeout), mq.Queue(t)
		mq.Declare(t, full, "classic", amqp.Table{"x-max-length": int64(1), "x-overflow": "reject-publish"})
		mq.Fill(t, full, 1)
		var receipts []*publisher.Receipt
		for i := range 600 {
			receipts = append(receipts, f.send(t, []string{f.queue, full, f.queue}[i%3], envelope.Message{}))
		}
		for i, r := range receipts {
			pubWant(t, r.Wait(ctx), []error{nil, publisher.ErrRefused, nil}[i%3])
		}
		rig.Eventually(t, "the confirmed ones are queued", func() bool { return mq.Ready(t, f.queue) == 400 })
	})
}

func TestABadMessageSparesItsNeighbours(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx := dialCtx(t, rig.Timeout)
		bad := map[int]envelope.Message{20: {UserID: "somebody else"}, 21: {UserID: "somebody else"}}
		if mq.AtLeast(t, 4, 0) { // before that, the limit was 128 MiB
			bad[60] = envelope.Message{Body: make([]byte, 16<<20+1)}
		}
		missing := pubNew(t, f.conn, publisher.Config{Exchange: mq.Exchange(t)})
		var receipts []*publisher.Receipt
		for i := range 100 {
			receipts = append(receipts, f.send(t, f.queue, bad[i]))
		}
		pubWant(t, missing.Publish(ctx, f.queue, envelope.Message{}), publisher.ErrUnroutable)
		var good []string
		for i, r := range receipts {
			if _, ok := bad[i]; ok {
				pubWant(t, r.Wait(ctx), publisher.ErrRefused)
			} else {
				pubWant(t, r.Wait(ctx), nil)
				good = append(good, r.ID())
			}
		}
		pubWantDistinct(t, f.queue, good)
	})
}

// The publisher lets neither message through, so this goes below it.
func TestAMessageThatClosesTheConnectionSparesItsNeighbours(t *testing.T) {
	t.Parallel()
	f, ctx := pubSetup(t, "classic", publisher.Config{}), dialCtx(t, rig.Timeout)
	p := pipe.New(connhandle.Link(f.conn), 64)
	headers := map[int]amqp.Table{5: {"unencodable": []string{}}, 10: {"nan": math.NaN()}}
	want := map[int]error{5: publisher.ErrInvalid, 10: publisher.ErrUnconfirmed}
	items := make([]pipe.Item, 20)
	var good []string
	for i := range items {
		it := &items[i]
		it.Key, it.Message.MessageId, it.Message.Headers = f.queue, strconv.Itoa(i), headers[i]
		if want[i] == nil {
			good = append(good, it.Message.MessageId)
		}
		dialMust(t, p.Send(ctx, it))
	}
	dialMust(t, p.Close(ctx))
	for i := range items {
		pubWant(t, p.Wait(ctx, &items[i]), want[i])
	}
	pubWantDistinct(t, f.queue, good)
}
