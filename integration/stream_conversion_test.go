package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	streamclient "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

// A conversionBed is a stream that is written and read both over AMQP and over the stream protocol.
type conversionBed struct {
	*creek
	fast stream.Transport
}

func newConversionBed(t *testing.T, opts stream.Options) *conversionBed {
	t.Helper()
	streamURL := mq.StreamURL(t)
	t.Parallel()
	c := newCreekOn(newBed(t, "stream"), opts)
	fast, err := native.Dialer{Timeout: rig.Timeout}.Dial(c.ctx, streamURL)
	c.must(err)
	t.Cleanup(func() { _ = fast.Close() })
	c.cfg.Store, c.cfg.Retry = nil, every(time.Millisecond, 2)
	return &conversionBed{c, fast}
}

func (b *conversionBed) writer(transport stream.Transport) *stream.Publisher {
	b.t.Helper()
	pub, err := stream.NewPublisher(b.ctx, b.conn, stream.PublisherConfig{Stream: b.queue, Options: b.cfg.Options, Transport: transport})
	b.must(err)
	b.t.Cleanup(func() { _ = pub.Close(b.ctx) })
	return pub
}

// A converted is all that one transport has made of one stored message.
type converted struct {
	envelope *envelope.Envelope // nil if no handler saw it
	letter   amqp.Delivery
}

// read fails each of the n messages until it is a dead letter, and returns them by partition and offset.
func (b *conversionBed) read(transport stream.Transport, n int) []converted {
	b.t.Helper()
	b.cfg.Transport = transport
	r, runs := b.reader(), new(journal[*envelope.Envelope])
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		ended <- r.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
			runs.add(exportedFields(e))
			clear(e.Headers) // which must reach neither the next attempt nor the dead letter
			return errBoom
		})
	}()
	letters := mq.Take(b.t, b.queue+"@ungrouped.dlq", n)
	cancel()
	b.must(rig.Receive(b.t, "Run to return", ended))

	place := func(stream, offset any) string { return fmt.Sprintf("%s %9d", stream, offset) }
	found := map[string]converted{}
	for _, d := range letters {
		d.Acknowledger, d.DeliveryTag = nil, 0
		delete(d.Headers, "ackq-failed-at")
		found[place(d.Headers["ackq-stream"], d.Headers["ackq-offset"])] = converted{letter: d}
	}
	for _, e := range runs.all() {
		c := found[place(e.Stream, e.Offset)]
		if c.envelope == nil {
			c.envelope = e
			found[place(e.Stream, e.Offset)] = c
			b.same(e.ID+": attempts", c.letter.Headers["ackq-attempt"], int64(2))
		} else {
			e.Attempt--
			b.same(e.ID+": the retry", e, c.envelope)
		}
	}
	var all []converted
	for _, at := range slices.Sorted(maps.Keys(found)) {
		all = append(all, found[at])
	}
	if len(all) != n {
		b.t.Fatalf("%d dead letters are of %d messages", n, len(all))
	}
	return all
}

// readBothWays is read with each transport, which must agree.
func (b *conversionBed) readBothWays(n int) []converted {
	b.t.Helper()
	want, got := b.read(nil, n), b.read(b.fast, n)
	for i := range want {
		what := fmt.Sprintf("message %d (%.40q), read natively and over AMQP", i, want[i].letter.MessageId)
		if b.same(what, got[i].envelope, want[i].envelope) {
			b.same("the dead letter of "+what, got[i].letter, want[i].letter)
		}
	}
	return want
}

func exportedFields(e *envelope.Envelope) *envelope.Envelope {
	out := new(envelope.Envelope)
	from, to := reflect.ValueOf(e).Elem(), reflect.ValueOf(out).Elem()
	for i := range to.NumField() {
		if to.Field(i).CanSet() {
			to.Field(i).Set(from.Field(i))
		}
	}
	out.Headers = maps.Clone(e.Headers)
	return out
}

func (b *conversionBed) same(what string, got, want any) bool {
	b.t.Helper()
	if reflect.DeepEqual(got, want) {
		return true
	}
	g, w, at := fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want), 0
	for at < min(len(g), len(w)) && g[at] == w[at] {
		at++
	}
	at = max(at-60, 0)
	b.t.Errorf("%s:\n got ...%.300s\nwant ...%.300s", what, g[at:], w[at:])
	return false
}

// envelopeOf returns the Envelope of m on a plain stream, with no key.
func (b *conversionBed) envelopeOf(m envelope.Message, offset int64) *envelope.Envelope {
	if m.Body == nil {
		m.Body = []byte{}
	}
	return &envelope.Envelope{Message: m, Queue: b.queue, Stream: b.queue, RoutingKey: b.queue, OriginalUserID: m.UserID, Attempt: 1, Offset: offset}
}

// An encodedMessage is one that the official client sends as it is.
type encodedMessage struct {
	*streamamqp.AMQP10
	stored string
}

func (m encodedMessage) MarshalBinary() ([]byte, error) { return []byte(m.stored), nil }

// A storedCase is a message as the stream holds it, and what a handler gets.
type storedCase struct {
	name, stored string
	want         *envelope.Message // nil if it is unreadable
}

func (b *conversionBed) storeAll(cases []storedCase) {
	b.t.Helper()
	producer, err := b.official().NewProducer(b.queue, nil)
	b.must(err)
	defer producer.Close() //nolint:errcheck // all is confirmed
	confirms := producer.NotifyPublishConfirmation()
	for _, c := range cases {
		b.must(producer.Send(encodedMessage{streamamqp.NewMessage(nil), c.stored}))
	}
	for n := len(cases); n > 0; {
		n -= len(rig.Receive(b.t, "a confirm", confirms))
	}
}

func (b *conversionBed) checkStored(cases []storedCase, got []converted) {
	b.t.Helper()
	for i, c := range cases {
		switch e := got[i].envelope; {
		case c.want == nil && (e != nil || !field.IsPartial(field.Text(got[i].letter.Headers["ackq-error"]))):
			b.t.Errorf("%s: a handler saw it, or its dead letter does not say what it lacks", c.name)
		case c.want != nil && e == nil:
			b.t.Errorf("%s: %v", c.name, got[i].letter.Headers["ackq-error"])
		case c.want != nil:
			b.same(c.name, e.Message, b.envelopeOf(*c.want, 0).Message)
		}
	}
}

// These write AMQP 1.0 by hand, always with sizes of four bytes.

func a10Sized(code, data string) string {
	n := len(data)
	return code + string([]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}) + data
}

func a10Items(code string, items []string) string {
	return a10Sized(code, a10Sized("", strings.Repeat(" ", len(items)))[:4]+strings.Join(items, ""))
}

func a10Binary(s string) string       { return a10Sized("\xb0", s) }
func a10String(s string) string       { return a10Sized("\xb1", s) }
func a10Symbol(s string) string       { return a10Sized("\xb3", s) }
func a10List(items ...string) string  { return a10Items("\xd0", items) }
func a10Map(items ...string) string   { return a10Items("\xd1", items) }
func a10Data(s string) string         { return "\x00\x53\x75" + a10Binary(s) }
func a10Annotated(k, v string) string { return "\x00\x53\x72" + a10Map(a10Symbol(k), v) + a10Data("") }
func a10Property(k, v string) string  { return "\x00\x53\x74" + a10Map(a10String(k), v) + a10Data("") }

// a10Field returns a message with one field of the properties section.
func a10Field(place int, v string) string {
	return "\x00\x53\x73" + a10List(append(slices.Repeat([]string{"\x40"}, place), v)...) + a10Data("")
}

func (b *conversionBed) marshal(m streamamqp.Message) string {
	b.t.Helper()
	stored, err := m.MarshalBinary()
	b.must(err)
	return string(stored)
}

func nestedLists(depth int) any {
	var v any = true
	for range depth {
		v = []any{v}
	}
	return v
}

const conversionURN = "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f"

var conversionUUID = streamamqp.UUID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

// A sentCase is a message for a Publisher. Its ID is its name unless it has one.
type sentCase struct {
	name string
	sent envelope.Message
	want *envelope.Message // nil if that is sent
}

func sentCases(t *testing.T) []sentCase {
	type (
		m = envelope.Message
		h = map[string]any
	)
	when, long := time.Unix(1_700_000_000, 0), strings.Repeat("n", 255)
	scalars := h{
		"nil": nil, "true": true, "false": false, "": "no name", long[2:]: "long name", "\xff\x00": "odd name",
		"int8": int8(math.MinInt8), "uint8": uint8(math.MaxUint8), "int16": int16(math.MinInt16), "uint16": uint16(math.MaxUint16),
		"int32": int32(math.MinInt32), "uint32": uint32(math.MaxUint32), "int64": int64(math.MinInt64), "largest": int64(math.MaxInt64),
		"small int32": int32(1), "small uint32": uint32(255), "zero uint32": uint32(0), "small int64": int64(127), "zero int64": int64(0),
		"float32": float32(-1.5), "float64": math.SmallestNonzeroFloat64, "time": when, "1969": time.Unix(-1, 0), "year 1": time.Unix(time.Time{}.Unix(), 0),
		"empty": "", "text": "grüße", "not UTF-8": "\xff\xfe", "NUL": "a\x00b", "254": long[1:], "255": long, "256": long + "n",
		"4096": strings.Repeat("a", 4096), "4097": strings.Repeat("a", 4097),
	}
	annotations, many := h{}, h{}
	for name, v := range scalars {
		annotations["x-"+name] = v
	}
	for i := range 300 {
		many[strconv.Itoa(i)], many["x-"+strconv.Itoa(i)] = nil, nil
	}
	var list []any
	for _, name := range slices.Sorted(maps.Keys(scalars)) {
		list = append(list, scalars[name])
	}
	var ascii []byte
	for c := range byte(128) {
		ascii = append(ascii, c)
	}
	longReplyTo := &m{ReplyTo: long}
	if mq.AtLeast(t, 4, 2) {
		longReplyTo.ReplyTo = "" // with "/queues/" before it, it is too long
	}
	const value, sequence = "\x00\x53\x77", "\x00\x53\x76"
	cases := []sentCase{
		{name: "nothing"},
		{name: "every field", sent: m{
			Body: []byte("body"), ContentType: "text/plain", ContentEncoding: "gzip", Headers: h{"a": "b", "x-a": "c"}, CorrelationID: "c", ReplyTo: "r",
			Type: "t", AppID: "app", UserID: "guest", Timestamp: when, Priority: 5, TTL: time.Hour, Transient: true,
		}},
		{name: "longest fields", sent: m{ID: long, ContentType: long, ContentEncoding: long, CorrelationID: long, ReplyTo: long[8:], Type: long, AppID: long}},
		{name: "fields that are not text", sent: m{ID: "\xff\x00", ContentType: "\xff", ContentEncoding: "\x00", CorrelationID: "\xfe", Type: "\xfd", AppID: "\xfc"}},
		{name: "empty body", sent: m{Body: []byte{}}},
		{name: "only AppID", sent: m{AppID: "app"}},
		{name: "UUIDs", sent: m{ID: conversionURN, CorrelationID: conversionURN}},
		{"UUID in upper case", m{CorrelationID: "urn:uuid:" + strings.ToUpper(conversionURN[9:])}, &m{CorrelationID: conversionURN}},
		{"UUID with other groups", m{CorrelationID: "urn:uuid:00-01-02-03-0405060708090a0b0c0d0e0f"}, &m{CorrelationID: conversionURN}},
		{"UUID with no groups", m{CorrelationID: "urn:uuid:000102030405060708090a0b0c0d0e0f1011"}, &m{CorrelationID: conversionURN}},
		{name: "nearly UUIDs", sent: m{ID: "URN:UUID:" + conversionURN[9:], CorrelationID: conversionURN + "0"}},
		{name: "bare UUID", sent: m{ID: conversionURN[9:], CorrelationID: "17"}},
		{name: "ReplyTo, first half of ASCII", sent: m{ReplyTo: string(ascii[:64])}},
		{name: "ReplyTo, second half of ASCII", sent: m{ReplyTo: string(ascii[64:]) + "ü%20"}},
		{name: "ReplyTo that is an address", sent: m{ReplyTo: "/queues/a%2Fb"}},
		{"long ReplyTo", m{ReplyTo: long}, longReplyTo},
		{"part of a second", m{Timestamp: when.Add(999 * time.Millisecond).UTC()}, &m{Timestamp: when}},
		{name: "1970", sent: m{Timestamp: time.Unix(0, 0)}},
		{"before 1970", m{Timestamp: time.Unix(-100, 5e8)}, &m{Timestamp: time.Unix(-100, 0)}},
		{name: "highest Priority", sent: m{Priority: 255}},
		{name: "Transient", sent: m{Transient: true}},
		{"shortest TTL", m{TTL: 1}, &m{TTL: time.Millisecond}},
		{name: "longest TTL", sent: m{TTL: math.MaxUint32 * time.Millisecond}},
		{name: "encoded value", sent: m{Type: "amqp-1.0", Body: []byte(value + "\xa1\x02hi")}},
		{"encoded with long sizes", m{Type: "amqp-1.0", Body: []byte(sequence + a10List(a10String("hi"), "\x70\x00\x00\x00\x01"))},
			&m{Type: "amqp-1.0", Body: []byte(sequence + "\xc0\x07\x02\xa1\x02hi\x52\x01")}},
		{"encoded data", m{Type: "amqp-1.0", Body: []byte(a10Data("hi"))}, &m{Type: "amqp-1.0", Body: []byte("hi")}},

		{name: "scalars", sent: m{Headers: scalars}},
		{name: "scalars under x-", sent: m{Headers: annotations}},
		{name: "small negative numbers", sent: m{Headers: h{"int32": int32(-1), "int64": int64(-128), "x-l": []any{int32(-128), int64(-1)}}}},
		{name: "many headers", sent: m{Headers: many}},
		{name: "nested", sent: m{Headers: h{
			"x-list": list, "x-map": scalars, "x-mixed": []any{h{"l": list, "m": many}, []any{}, h{}},
			"x-deep": nestedLists(field.MaxDepth), "x-wide": make([]any, field.MaxEntries),
		}}},
		{"Go types",
			m{Headers: h{"int": 1, "uint": uint(2), "uint64": uint64(3), "bytes": []byte("b"), "no bytes": []byte{}, "x-l": [][]byte{{0xff}}, "x-m": map[string]int{"a": 1}, "t": when.Add(1e8)}},
			&m{Headers: h{"int": int64(1), "uint": int64(2), "uint64": int64(3), "bytes": "b", "no bytes": "", "x-l": []any{"\xff"}, "x-m": h{"a": int64(1)}, "t": when}}},
		{"no headers", m{Headers: h{}}, &m{}},
		{name: "names that only look special", sent: m{Headers: h{"X-Exchange": "e", "cc": "c", "x-basic": "b", "x-message-id": "m", "timestamp_in_ms": int64(1)}}},
		{name: "filter value", sent: m{Headers: h{stream.FilterHeader: "red"}}},
		{name: "empty filter value", sent: m{Headers: h{stream.FilterHeader: ""}}},
		{"x-basic-type", m{Headers: h{"x-basic-type": "t"}}, &m{Type: "t"}},
		{"x-basic-priority", m{Headers: h{"x-basic-priority": 7}}, &m{Priority: 7}},
		{"x-basic-expiration", m{Headers: h{"x-basic-expiration": "60000"}}, &m{TTL: time.Minute}},
		{"x-basic- with nil", m{Headers: h{"x-basic-type": nil, "x-basic-priority": nil, "x-basic-expiration": nil}}, &m{}},
		{"x-basic- beside its fields", m{Type: "t", Priority: 1, TTL: time.Hour, Headers: h{"x-basic-type": "other", "x-basic-priority": 7, "x-basic-expiration": "1"}},
			&m{Type: "t", Priority: 1, TTL: time.Hour}},
		{"received time", m{Headers: h{"x-opt-rabbitmq-received-time": when}}, &m{Headers: h{"timestamp_in_ms": when.UnixMilli()}}},
		{name: "received time that is none", sent: m{Headers: h{"x-opt-rabbitmq-received-time": "soon"}}},
	}
	for _, size := range []int{1, 254, 255, 256, 200_000} {
		cases = append(cases, sentCase{name: fmt.Sprint("body of ", size), sent: m{Body: []byte(strings.Repeat("\xb0", size))}})
	}
	for size := 249; size <= 254; size++ { // where a list's size needs four bytes
		cases = append(cases, sentCase{name: fmt.Sprint("list of ", size), sent: m{Headers: h{"x-l": []any{long[:size]}}}})
	}
	for _, v := range []any{"text", 7, nil, []any{h{"queue": "q"}}} {
		hidden := h{}
		for _, name := range []string{
			"x-exchange", "x-routing-key", "x-basic-delivery-mode", "x-basic-other", "x-death", "x-opt-deaths", "x-stream-offset", "x-delivery-count", "x-first-death-queue",
		} {
			hidden[name] = v
		}
		cases = append(cases, sentCase{fmt.Sprintf("the broker's names with %T", v), m{Headers: hidden}, &m{}})
	}
	for i := range cases {
		c := &cases[i]
		if c.sent.ID == "" {
			c.sent.ID = c.name
		}
		if c.want == nil {
			c.want = &c.sent
		}
		c.want.ID = c.sent.ID
	}
	return cases
}

// writeBothWays sends each case over AMQP, and then each natively.
func (b *conversionBed) writeBothWays(cases []sentCase, keys ...string) {
	b.t.Helper()
	for _, pub := range []*stream.Publisher{b.writer(nil), b.writer(b.fast)} {
		for _, key := range keys {
			for _, c := range cases {
				if _, err := pub.Send(b.ctx, key, c.sent); err != nil {
					b.t.Fatalf("%s: %v", c.name, err)
				}
			}
		}
		b.must(pub.Flush(b.ctx))
	}
}

func TestConversionIsTheSameAllFourWays(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]int{"stream": 0, "super stream": 2} {
		t.Run(name, func(t *testing.T) {
			b := newConversionBed(t, stream.Options{Partitions: partitions})
			cases, keys := sentCases(t), []string{"", "key \xff"}
			b.writeBothWays(cases, keys...)
			got := b.readBothWays(2 * len(keys) * len(cases))
			for partition := range max(partitions, 1) {
				for _, writer := range []string{"over AMQP", "natively"} {
					for _, key := range keys {
						if partitions > 0 && stream.Partition(key, partitions) != partition {
							continue
						}
						for _, c := range cases {
							want := b.envelopeOf(*c.want, got[0].letter.Headers["ackq-offset"].(int64))
							if partitions > 0 {
								want.Stream, want.Partition, want.Exchange, want.RoutingKey = b.partition(partition), partition, b.queue, strconv.Itoa(partition)
							}
							if key != "" {
								want.RoutingKey = key
							}
							b.same(fmt.Sprintf("%s, written %s with the key %q", c.name, writer, key), got[0].envelope, want)
							got = got[1:]
						}
					}
				}
			}
		})
	}
}

func TestConversionIsTheSameForTheOfficialReader(t *testing.T) {
	b := newConversionBed(t, stream.Options{Partitions: 1})
	cases := slices.DeleteFunc(sentCases(t), func(c sentCase) bool {
		return slices.Contains([]string{
			"encoded with long sizes",                // it cannot read a sequence
			"the broker's names with []interface {}", // nor the array that RabbitMQ 3 makes of x-death
			"small negative numbers",                 // it takes their short form, which the broker writes, as unsigned
			"body of 200000",                         // it takes seconds over that
			"x-basic- beside its fields",             // the broker stores x-basic-type twice
		}, c.name)
	})
	b.writeBothWays(cases, "key")
	read := new(journal[*streamamqp.Message])
	consumer, err := b.official().NewConsumer(b.partition(0), func(_ streamclient.ConsumerContext, m *streamamqp.Message) {
		if m.Header != nil {
			m.Header.FirstAcquirer = false // RabbitMQ 4 stores true, which says nothing in a stream
		}
		read.add(m)
	}, streamclient.NewConsumerOptions().SetOffset(streamclient.OffsetSpecification{}.First()))
	b.must(err)
	defer consumer.Close() //nolint:errcheck // all is read
	got := read.wait(t, 2*len(cases))
	for i, c := range cases {
		overAMQP, natively := got[i], got[len(cases)+i]
		if natively.ApplicationProperties["ackq-key"] != "key" {
			t.Errorf("%s: the official client has not read it", c.name)
		}
		if b.same(c.name, natively.Header, overAMQP.Header) && b.same(c.name, natively.Properties, overAMQP.Properties) {
			natively.Header, natively.Properties = overAMQP.Header, overAMQP.Properties // so that a difference is not hidden behind their addresses
			b.same(c.name, natively, overAMQP)
		}
	}
}

func TestConversionRefusals(t *testing.T) {
	type (
		m = envelope.Message
		h = map[string]any
	)
	b := newConversionBed(t, stream.Options{})
	overAMQP, natively, long := b.writer(nil), b.writer(b.fast), strings.Repeat("n", 256)
	refuses := func(pub *stream.Publisher, cases map[string]m) {
		for name, sent := range cases {
			if err := pub.Publish(b.ctx, "", sent); !errors.Is(err, publisher.ErrInvalid) {
				t.Errorf("%s (natively: %t): %v", name, pub == natively, err)
			}
		}
	}
	both := map[string]m{
		"long ID": {ID: long}, "long Type": {Type: long}, "negative TTL": {TTL: -1}, "long name": {Headers: h{long: 1}},
		"list": {Headers: h{"l": []any{}}}, "map": {Headers: h{"m": h{}}}, "decimal": {Headers: h{"x-d": amqp.Decimal{}}}, "NaN": {Headers: h{"f": math.NaN()}},
		"uint64": {Headers: h{"n": uint64(math.MaxUint64)}}, "ackq's name": {Headers: h{"ackq-key": "k"}}, "CC": {Headers: h{"CC": []string{"q"}}},
		"BCC": {Headers: h{"BCC": []string{"q"}}}, "CC as a string": {Headers: h{"CC": "q"}},
		"too deep": {Headers: h{"x-l": nestedLists(field.MaxDepth + 1)}}, "too large": {Headers: h{"s": strings.Repeat("s", 1<<17)}},

		"nested decimal":                 {Headers: h{"x-l": []any{h{"d": amqp.Decimal{}}}}},
		"x-basic-type as a number":       {Headers: h{"x-basic-type": 1}},
		"long x-basic-type":              {Headers: h{"x-basic-type": long}},
		"x-basic-priority as text":       {Headers: h{"x-basic-priority": "high"}},
		"x-basic-expiration as text":     {Headers: h{"x-basic-expiration": "soon"}},
		"x-basic-expiration as a number": {Headers: h{"x-basic-expiration": 1}},
		"filter value as a number":       {Headers: h{stream.FilterHeader: 1}},
		"filter value as bytes":          {Headers: h{stream.FilterHeader: []byte("red")}},
		"nil filter value":               {Headers: h{stream.FilterHeader: nil}},
		"filter value that is not text":  {Headers: h{stream.FilterHeader: "\xff"}},
	}
	refuses(overAMQP, both)
	refuses(natively, both)

	// Over AMQP the broker would change these, close the connection, or store what it cannot deliver.
	nativeOnly := map[string]m{
		"TTL of 50 days":         {TTL: 50 * 24 * time.Hour},
		"not encoded":            {Type: "amqp-1.0", Body: []byte("text")},
		"encoded with no body":   {Type: "amqp-1.0"},
		"encoded and cut inside": {Type: "amqp-1.0", Body: []byte("\x00\x53\x77" + a10List("\xa1\x05a"))},
		"x-cc":                   {Headers: h{"x-cc": []string{"q"}}},
		"a section in a header":  {Headers: h{"x-amqp-1.0-properties": "text"}},
		"long filter value":      {Headers: h{stream.FilterHeader: long}},
	}
	refuses(natively, nativeOnly)

	// Over AMQP the broker would refuse these, or close the connection. They do no harm once stored.
	taken := []m{
		{ID: "another user", UserID: "someone"},
		{ID: "urn:uuid:" + strings.Repeat("z", 36)},
		{ID: "ReplyTo that is not text", ReplyTo: "\xff"},
	}
	for _, sent := range taken {
		b.must(natively.Publish(b.ctx, "", sent))
	}
	for i, got := range b.readBothWays(len(taken)) {
		b.same(taken[i].ID, got.envelope, b.envelopeOf(taken[i], int64(i)))
	}
}

// officialCases are messages of the official client, and some that only other stream clients would write.
func (b *conversionBed) officialCases() []storedCase {
	type (
		m     = envelope.Message
		h     = map[string]any
		props = streamamqp.MessageProperties
	)
	when, long, empty := time.Unix(1_700_000_000, 0), strings.Repeat("n", 256), [][]byte{nil}
	with := func(p props) string { return b.marshal(streamamqp.Message{Properties: &p, Data: empty}) }
	plain := func(headers h) *m { return &m{Transient: true, Headers: headers} }
	encoded := func(body string) *m { return &m{Transient: true, Type: "amqp-1.0", Body: []byte(body)} }
	since := func(major, minor int, now, before *m) *m {
		if mq.AtLeast(b.t, major, minor) {
			return now
		}
		return before
	}
	sent := h{
		"nil": nil, "bool": true, "int8": int8(-1), "uint8": uint8(1), "int16": int16(-2), "uint16": uint16(2), "int32": int32(-3), "uint32": uint32(3),
		"large int32": int32(1 << 20), "zero": uint32(0), "int64": int64(-4), "large int64": int64(1 << 40), "float32": float32(1.5), "float64": 2.5, "text": "ü", "long": long,
	}
	want := maps.Clone(sent)
	maps.Copy(sent, h{"uint64": uint64(math.MaxUint64), "small uint64": uint64(1), "bytes": []byte{0xff}, "time": when.Add(999e6), "1969": time.UnixMilli(-1500), "map": h{"a": []any{1, "b"}}})
	maps.Copy(want, h{"uint64": int64(-1), "small uint64": int64(1), "bytes": "\xff", "time": when, "1969": time.Unix(-1, 0), "map": h{"a": []any{int64(1), "b"}}})
	annotations, wantAnnotations := streamamqp.Annotations{"x-" + long: 1}, h{}
	for name := range sent {
		annotations["x-"+name], wantAnnotations["x-"+name] = sent[name], want[name]
	}
	sent[long] = "dropped"

	const value, sequence, footer = "\x00\x53\x77", "\x00\x53\x76", "\x00\x53\x78\xc1\x05\x02\xa3\x01f\x41"
	wide := sequence + a10List(a10Map(a10Symbol("k"), a10Binary("v")), a10List(), a10Map(), "\x56\x01", "\x70\x00\x00\x00\x00", "\x80\x00\x00\x00\x00\x00\x00\x00\x01",
		"\x71\xff\xff\xff\x80", "\x71\x00\x00\x00\x80", "\x81\xff\xff\xff\xff\xff\xff\xff\xff", a10String("s"))
	short := sequence + "\xc0\x1e\x0a\xc1\x07\x02\xa3\x01k\xa0\x01v\x45\xc1\x01\x00\x41\x43\x53\x01\x54\x80\x71\x00\x00\x00\x80\x55\xff\xa1\x01s"
	cases := []storedCase{
		{"only a body", b.marshal(streamamqp.Message{Data: [][]byte{[]byte("b")}}), &m{Body: []byte("b"), Transient: true}},
		{"every property", b.marshal(streamamqp.Message{
			Header:              &streamamqp.MessageHeader{Durable: true, Priority: 9, TTL: time.Minute, FirstAcquirer: true, DeliveryCount: 3},
			DeliveryAnnotations: streamamqp.Annotations{"x-dropped": 1}, Footer: streamamqp.Annotations{"x-dropped": 1}, Data: empty,
			Properties: &props{
				MessageID: "id", UserID: []byte("someone"), To: "to", Subject: "subject", ReplyTo: "r", CorrelationID: "c", ContentType: "text/plain", ContentEncoding: "gzip",
				AbsoluteExpiryTime: when, CreationTime: when.Add(999e6), GroupID: "group", GroupSequence: 1, ReplyToGroupID: "reply group",
			},
		}), &m{ID: "id", UserID: "someone", ReplyTo: "r", CorrelationID: "c", ContentType: "text/plain", ContentEncoding: "gzip", Timestamp: when, AppID: "group", Priority: 9, TTL: time.Minute}},
		{"empty header", b.marshal(streamamqp.Message{Header: &streamamqp.MessageHeader{}, Data: empty}), plain(nil)},
		{"numbers as IDs", with(props{MessageID: uint64(math.MaxUint64), CorrelationID: uint64(0)}), &m{Transient: true, ID: "18446744073709551615", CorrelationID: "0"}},
		{"UUIDs", with(props{MessageID: conversionUUID, CorrelationID: conversionUUID}), &m{Transient: true, ID: conversionURN, CorrelationID: conversionURN}},
		{"bytes as IDs", with(props{MessageID: []byte{1}, CorrelationID: []byte{}}), plain(h{"x-message-id": []byte{1}, "x-correlation-id": []byte{}})},
		{"long properties", with(props{MessageID: long, CorrelationID: long, UserID: []byte(long), ReplyTo: long, GroupID: long}), plain(h{"x-message-id": long, "x-correlation-id": long})},
		{"user that is not text", with(props{UserID: []byte{0}}), plain(nil)},
		{"before 1970", with(props{CreationTime: time.UnixMilli(-1500)}), &m{Transient: true, Timestamp: time.Unix(-1, 0)}},
		{"application properties", b.marshal(streamamqp.Message{ApplicationProperties: sent, Data: empty}), plain(want)},
		{"annotations", b.marshal(streamamqp.Message{Annotations: annotations, Data: empty}), plain(wantAnnotations)},
		{"one name twice", b.marshal(streamamqp.Message{
			Annotations: streamamqp.Annotations{"x-a": "annotation", "x-message-id": "annotation"}, Properties: &props{MessageID: long, CorrelationID: long},
			ApplicationProperties: h{"x-a": "property", "x-correlation-id": "property"}, Data: empty,
		}), plain(h{"x-a": "annotation", "x-message-id": "annotation", "x-correlation-id": long})},
		{"special names as application properties", b.marshal(streamamqp.Message{ApplicationProperties: h{
			"x-exchange": "e", "x-basic-type": "t", "x-stream-offset": "o", "x-death": "d", "CC": "c", "ackq-unreadable": "u", "ackq-key": "k",
		}, Data: empty}), plain(h{"x-exchange": "e", "x-basic-type": "t"})},
		{"as RabbitMQ 3.12 stored it", b.marshal(streamamqp.Message{Annotations: streamamqp.Annotations{
			"x-exchange": "e", "x-routing-key": "k", "x-basic-type": "t", "x-basic-delivery-mode": uint8(2), "x-basic-priority": uint8(3), "x-basic-expiration": "60000",
		}, Data: empty}), &m{Type: "t", Priority: 3, TTL: time.Minute}},
		{"x-exchange as a symbol", a10Annotated("x-exchange", a10Symbol("e")), plain(nil)},
		{"x-routing-key as bytes", a10Annotated("x-routing-key", a10Binary("k")), plain(nil)},
		{"x-cc with no routing key", a10Annotated("x-cc", a10List(a10String("a"), a10String("b"))), plain(nil)},
		{"x-cc after a routing key", "\x00\x53\x72" + a10Map(a10Symbol("x-routing-key"), a10String("k"), a10Symbol("x-cc"), a10List(a10String("a"))) + a10Data(""), plain(nil)},
		{"symbol", a10Property("s", a10Symbol("v")), plain(h{"s": "v"})},
		{"boolean of two bytes", a10Property("b", "\x56\x01"), plain(h{"b": true})},
		{"section by name", "\x00\xa3\x10amqp:data:binary" + a10Binary("b"), &m{Transient: true, Body: []byte("b")}},

		{"string value", b.marshal(streamamqp.Message{Value: "hi"}), encoded(value + "\xa1\x02hi")},
		{"value with a Type", b.marshal(streamamqp.Message{Annotations: streamamqp.Annotations{"x-basic-type": "t"}, Value: true}), encoded(value + "\x41")},
		{"sequence with long sizes", wide, since(4, 0, encoded(wide), encoded(short))},
		{"value of 254 bytes", value + a10String(long[2:]), since(4, 0, encoded(value+a10String(long[2:])), encoded(value+"\xa1\xfe"+long[2:]))},
		{"value of 255 bytes", value + "\xa1\xff" + long[1:], since(4, 0, encoded(value+"\xa1\xff"+long[1:]), encoded(value+a10String(long[1:])))},
		{"value and footer", value + "\x41" + footer, since(4, 0, encoded(value+"\x41"+footer), encoded(value+"\x41"))},
		{"sequences", sequence + "\xc0\x02\x01\x41" + sequence + "\x45", encoded(sequence + "\xc0\x02\x01\x41" + sequence + "\x45")},
		{"several data sections", b.marshal(streamamqp.Message{Data: [][]byte{[]byte("a"), nil, []byte("b")}}),
			since(4, 0, &m{Transient: true, Body: []byte("ab")}, encoded("\x00\x53\x75\xa0\x01a\x00\x53\x75\xa0\x00\x00\x53\x75\xa0\x01b"))},
	}
	replyTo := func(address, queue string) storedCase {
		return storedCase{"reply to " + address, with(props{ReplyTo: address}), since(4, 2, &m{Transient: true, ReplyTo: queue}, &m{Transient: true, ReplyTo: address})}
	}
	for c := range byte(128) {
		address, queue := "/queues/"+string(c), ""
		if unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c)) {
			continue
		} else if strings.ContainsRune("!$&'()*+,-.:;=@_~", rune(c)) {
			queue = string(c)
		}
		cases = append(cases, replyTo(address, queue))
	}
	cases = append(cases, replyTo("/queues/a%2Fb%c3%BC", "a/bü"), replyTo("/queues/ü", ""), replyTo("/queues/%zz", ""), replyTo("/queues/", ""))
	if mq.AtLeast(b.t, 4, 2) {
		return append(cases, b.casesOfNewBrokers()...)
	} else if !mq.AtLeast(b.t, 4, 0) {
		return append(cases, casesOfOldBrokers(encoded(""))...)
	}
	return cases
}

// casesOfOldBrokers close the connection of an AMQP reader on RabbitMQ 4.
func casesOfOldBrokers(noBody *envelope.Message) []storedCase {
	return []storedCase{
		{"no body", "\x00\x53\x73\x45", noBody},
		{"number as an annotation's name", "\x00\x53\x72" + a10Map("\x53\x07", "\x41") + a10Data(""), &envelope.Message{Transient: true}},
		{"annotation without x-", a10Annotated("dropped", "\x41"), &envelope.Message{Transient: true}},
	}
}

// casesOfNewBrokers close the connection of an AMQP reader on RabbitMQ 3.13.
func (b *conversionBed) casesOfNewBrokers() []storedCase {
	type h = map[string]any
	with := func(p h) string { return b.marshal(streamamqp.Message{ApplicationProperties: p, Data: [][]byte{nil}}) }
	valueMap := b.marshal(streamamqp.Message{Value: h{"k": "v"}})
	return []storedCase{
		{"map value", valueMap, &envelope.Message{Transient: true, Type: "amqp-1.0", Body: []byte(valueMap)}},
		{"arrays", with(h{"s": []string{"a", "b"}, "n": []int32{1, 1 << 20}}), &envelope.Message{Transient: true, Headers: h{"s": []any{"a", "b"}, "n": []any{int32(1), int32(1 << 20)}}}},
		{"NaN", with(h{"f": math.NaN(), "l": []any{math.Inf(1), true}, "m": h{"f": math.NaN()}}), &envelope.Message{Transient: true, Headers: h{"l": []any{true}, "m": h{}}}},
		{"decimal", a10Property("d", "\x74\x00\x00\x00\x01"), &envelope.Message{Transient: true}},
	}
}

func TestConversionOfTheOfficialClientsMessages(t *testing.T) {
	b := newConversionBed(t, stream.Options{})
	cases := b.officialCases()
	b.storeAll(cases)
	b.checkStored(cases, b.readBothWays(len(cases)))
}

func TestConversionOfOtherAMQPMessages(t *testing.T) {
	b := newConversionBed(t, stream.Options{})
	ch, exchange, source := mq.Channel(t), mq.Exchange(t), mq.Queue(t)
	b.must(ch.ExchangeDeclare(exchange, "fanout", false, false, false, false, nil))
	b.must(ch.QueueBind(b.queue, "", exchange, false, nil))
	death := amqp.Table{"queue": "q", "reason": "expired", "count": int64(2), "exchange": "e", "routing-keys": []any{"k"}, "time": time.Unix(5, 0), "original-expiration": "7"}
	raw := []amqp.Publishing{
		{},
		{DeliveryMode: amqp.Transient, Expiration: "0", Priority: 1},
		{Headers: amqp.Table{"dropped": amqp.Table{}, "also dropped": []any{}, "bytes": []byte{1}, "int": 1}},
		{Headers: amqp.Table{"CC": []any{"a", "b"}, "BCC": []any{"c"}}},
		{Headers: amqp.Table{"x-death": []any{death}}},
		{Headers: amqp.Table{"ackq-unreadable": "no", "ackq-key": int32(1), "ackq-queue": "other", "ackq-attempt": int64(3)}},
	}
	mq.Publish(t, exchange, "first", raw...)
	mq.Declare(t, source, "classic", amqp.Table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": "dead", "x-message-ttl": 0})
	mq.Publish(t, "", source, amqp.Publishing{MessageId: "expired"}, amqp.Publishing{MessageId: "with a TTL", Expiration: "1", Headers: amqp.Table{"CC": []any{"a"}, "h": "v"}})

	got := b.readBothWays(len(raw) + 2)
	for i, m := range []envelope.Message{
		{}, {Priority: 1}, {Headers: map[string]any{"bytes": "\x01", "int": int32(1)}}, {}, {}, {}, {ID: "expired"}, {ID: "with a TTL", Headers: map[string]any{"h": "v"}},
	} {
		m.Transient = true
		want := b.envelopeOf(m, int64(i))
		if want.Exchange, want.RoutingKey = exchange, "first"; i >= len(raw) {
			want.RoutingKey, want.TTL = "dead", got[i].envelope.TTL // some versions keep it
			if deaths, _ := got[i].letter.Headers["ackq-original-x-death"].([]any); len(deaths) != 1 {
				t.Errorf("%s has the deaths %v", m.ID, deaths)
			}
		}
		b.same(fmt.Sprint("message ", i), got[i].envelope, want)
	}
}

func TestConversionOfUnreadableHeaders(t *testing.T) {
	type h = map[string]any
	b := newConversionBed(t, stream.Options{})
	with := func(headers h) string {
		return b.marshal(streamamqp.Message{Header: &streamamqp.MessageHeader{Durable: true, Priority: 1}, ApplicationProperties: headers, Data: [][]byte{nil}})
	}
	among := func(v any) string { return with(h{"bad": v, "kept": strings.Repeat("k", 5000), "ackq-key": "key"}) }
	numbered := func(n int) h {
		headers := h{}
		for i := range n {
			headers[strconv.Itoa(i)] = nil
		}
		return headers
	}
	// A content header with the header "s", a delivery mode and a priority takes this much beside the string.
	const around = 14 + 4 + 2 + 5 + 2
	fits := strings.Repeat("s", mq.Dial(t).Config.FrameSize-around)
	cases := []storedCase{
		{"too deep", among(nestedLists(field.MaxDepth + 1)), nil},
		{"too wide", among(make([]any, field.MaxEntries+1)), nil},
		{"too large", among(strings.Repeat("s", 200_000)), nil},
		{"two that are too deep", with(h{"a": nestedLists(40), "b": nestedLists(40), "c": nestedLists(40)}), nil},
		{"too many", with(numbered(field.MaxEntries)), nil},
		{"a byte too large", with(h{"s": fits + "s"}), nil},
		{"nearly too large", with(h{"s": fits[1000:]}), &envelope.Message{Priority: 1, Headers: h{"s": fits[1000:]}}},
		{"as many as can be", with(numbered(field.MaxEntries - 64)), &envelope.Message{Priority: 1, Headers: numbered(field.MaxEntries - 64)}},
	}
	b.storeAll(cases)
	b.checkStored(cases, b.readBothWays(len(cases)))
}

// The broker closes the connection of an AMQP reader that comes to one of these.
func (b *conversionBed) casesThatTheBrokerCannotConvert() []storedCase {
	type h = map[string]any
	plain := func(headers h) *envelope.Message { return &envelope.Message{Transient: true, Headers: headers} }
	long, id := strings.Repeat("n", 256), "\x98"+string(conversionUUID[:])
	cases := []storedCase{
		{"text", "not AMQP 1.0", nil},
		{"cut short", a10Data("body")[:10], nil},
		{"unknown section", "\x00\x53\x79\x40" + a10Data(""), nil},
		{"cut inside a header", a10Property("l", a10List("\xa1\x05a")), nil},
		{"long content type", a10Field(6, a10Symbol(long)), nil},
		{"long routing key", a10Annotated("x-routing-key", a10String(long)), nil},
		{"long name in a map", a10Property("m", a10Map(a10String(long), "\x41")), nil},
		{"array of a billion nulls", a10Property("a", a10Sized("\xf0", "\x40\x00\x00\x00\x40")), nil},
		{"UUID in a header", a10Property("u", id), plain(h{"u": conversionURN})},
		{"char", a10Property("c", "\x73\x00\x00\x00a"), plain(nil)},
		{"ulong in a list", a10Property("l", a10List("\x53\x01")), plain(h{"l": []any{int64(1)}})},
		{"number as a key", a10Property("m", a10Map("\x54\x01", "\x41")), plain(h{"m": h{"1": true}})},
		{"described value", a10Property("d", "\x00"+a10Symbol("d")+"\x41"), plain(h{"d": true})},
		{"symbol as an ID", a10Field(0, a10Symbol("id")), &envelope.Message{Transient: true, ID: "id"}},
		{"x-basic-priority as text", a10Annotated("x-basic-priority", a10String("5")), plain(nil)},
		{"x-basic-type as a number", a10Annotated("x-basic-type", "\x54\x01"), plain(nil)},
	}
	if mq.AtLeast(b.t, 4, 0) {
		cases = append(cases, casesOfOldBrokers(nil)...)
	}
	return append(cases, b.casesOfNewBrokers()...)
}

func TestConversionOfWhatTheBrokerCannotConvert(t *testing.T) {
	b := newConversionBed(t, stream.Options{})
	cases := b.casesThatTheBrokerCannotConvert()
	b.storeAll(cases)
	got := b.read(b.fast, len(cases))
	b.checkStored(cases, got)
	b.same("the dead letter of a malformed message", string(got[0].letter.Body), cases[0].stored)
}
