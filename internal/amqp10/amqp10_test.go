package amqp10

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/ackq/ackq/internal/field"
)

// The expected values in these tests are RabbitMQ's. The integration tests compare with the broker itself.

var (
	v3 = Rules{FrameMax: 1 << 17}
	v4 = Rules{JoinsData: true, QueueAddress: true, FrameMax: 1 << 17}
)

const (
	noBody     = "\x00\x53\x75\xa0\x00"
	inValue    = "\x00\x53\x77"
	inSequence = "\x00\x53\x76"
	footer     = "\x00\x53\x78\xc1\x01\x00"
	someUUID   = "\x98\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f"
	someURN    = "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f"
)

// These write AMQP 1.0 with sizes of four bytes, and share no code with Encode.

func four(n int) string               { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }
func sized(code, data string) string  { return code + four(len(data)) + data }
func bin(s string) string             { return sized("\xb0", s) }
func str(s string) string             { return sized("\xb1", s) }
func sym(s string) string             { return sized("\xb3", s) }
func listOf(items ...string) string   { return sized("\xd0", four(len(items))+strings.Join(items, "")) }
func mapOf(items ...string) string    { return sized("\xd1", four(len(items))+strings.Join(items, "")) }
func arrayOf(n int, of string) string { return sized("\xf0", four(n)+of) }
func header(items ...string) string   { return "\x00\x53\x70" + listOf(items...) }
func notes(items ...string) string    { return "\x00\x53\x72" + mapOf(items...) }
func props(items ...string) string    { return "\x00\x53\x73" + listOf(items...) }
func appProps(items ...string) string { return "\x00\x53\x74" + mapOf(items...) }
func replyTo(address string) string   { return props("\x40", "\x40", "\x40", "\x40", str(address)) }

func nested(depth int) string {
	v := "\x41"
	for range depth {
		v = listOf(v)
	}
	return v
}

func decode(r Rules, stored string) (d amqp.Delivery) {
	r.Decode(&d, "stream", []byte(stored))
	return d
}

// drawValue returns a header's value, and what a reader gets.
func drawValue(t *rapid.T, depth int) (sent, want any) {
	switch kind := rapid.IntRange(0, 2+min(depth, 1)*2).Draw(t, "kind"); kind {
	case 0:
		b := rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "bytes")
		return b, string(b)
	case 3:
		sent, want := []any{}, []any{}
		for range rapid.IntRange(0, 4).Draw(t, "items") {
			s, w := drawValue(t, depth-1)
			sent, want = append(sent, s), append(want, w)
		}
		return sent, want
	case 4:
		sent, want := amqp.Table{}, amqp.Table{}
		for range rapid.IntRange(0, 4).Draw(t, "entries") {
			name := shortText.Draw(t, "name")
			sent[name], want[name] = drawValue(t, depth-1)
		}
		return sent, want
	}
	v := rapid.OneOf(
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int8().AsAny(), rapid.Uint8().AsAny(), rapid.Int16().AsAny(), rapid.Uint16().AsAny(),
		rapid.Int32().AsAny(), rapid.Uint32().AsAny(), rapid.Int64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		anyTime.AsAny(), shortText.AsAny(), rapid.String().AsAny(),
	).Draw(t, "scalar")
	return v, v
}

var (
	anyTime   = rapid.Map(rapid.Int64Range(-1<<35, 1<<40), func(s int64) time.Time { return time.Unix(s, 0) })
	shortText = rapid.OneOf(
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 20), func(b []byte) string { return string(b) }),
		rapid.Map(rapid.IntRange(240, field.MaxName), func(n int) string { return strings.Repeat("n", n) }),
	)
)

func TestDecodeUndoesEncode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.OneOf(shortText, rapid.Just(someURN))
		m := amqp.Publishing{
			MessageId: id.Draw(t, "ID"), CorrelationId: id.Draw(t, "correlation"), Body: []byte(shortText.Draw(t, "body") + shortText.Draw(t, "more")),
			ContentType: shortText.Draw(t, "content type"), ContentEncoding: shortText.Draw(t, "encoding"), Type: shortText.Draw(t, "type"), AppId: shortText.Draw(t, "app"),
			ReplyTo: rapid.StringN(0, -1, 80).Draw(t, "reply to"), UserId: rapid.SampledFrom([]string{"", "ü"}).Draw(t, "user"),
			Timestamp: rapid.OneOf(anyTime, rapid.Just(time.Time{})).Draw(t, "time"), Priority: rapid.Uint8().Draw(t, "priority"), DeliveryMode: rapid.Uint8Range(1, 2).Draw(t, "mode"),
		}
		if rapid.Bool().Draw(t, "expires") {
			m.Expiration = fmt.Sprint(rapid.Uint32().Draw(t, "TTL"))
		}
		want := amqp.Delivery{
			MessageId: m.MessageId, CorrelationId: m.CorrelationId, Body: m.Body, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, Type: m.Type, AppId: m.AppId,
			ReplyTo: m.ReplyTo, UserId: m.UserId, Timestamp: m.Timestamp, Priority: m.Priority, DeliveryMode: m.DeliveryMode, Expiration: m.Expiration, RoutingKey: "stream",
		}
		for i := range rapid.IntRange(0, 5).Draw(t, "headers") {
			if i == 0 {
				m.Headers, want.Headers = amqp.Table{}, amqp.Table{}
			}
			name, depth := strconv.Itoa(i), rapid.IntRange(0, 3).Draw(t, "depth")
			if depth > 0 {
				name = "x-" + name
			}
			m.Headers[name], want.Headers[name] = drawValue(t, depth)
		}
		var route Route
		if rapid.Bool().Draw(t, "routed") {
			route = Route{"exchange", shortText.Draw(t, "key")}
			want.Exchange, want.RoutingKey = route.Exchange, route.Key
		}
		r := rapid.SampledFrom([]Rules{v3, v4}).Draw(t, "rules")
		stored, err := r.Encode(&m, route)
		if got := decode(r, string(stored)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("error %v\n got %#v\nwant %#v", err, got, want)
		}
	})
}

func TestEncode(t *testing.T) {
	type m = amqp.Publishing
	const transient, noProps = "\x00\x53\x70\xc0\x02\x01\x42", "\x00\x53\x73\xc0\x01\x00"
	withID := func(id string) string {
		return transient + "\x00\x53\x73\xc0" + string([]byte{byte(1 + len(id)), 1}) + id + noBody
	}
	for name, c := range map[string]struct {
		rules Rules
		sent  m
		want  string
	}{
		"nothing":                {v4, m{}, transient + noProps + noBody},
		"header":                 {v4, m{DeliveryMode: 2, Expiration: "1"}, "\x00\x53\x70\xc0\x08\x03\x41\x40\x70\x00\x00\x00\x01" + noProps + noBody},
		"UUID":                   {v4, m{MessageId: someURN}, withID(someUUID)},
		"UUID with other groups": {v4, m{MessageId: "urn:uuid:00-01-02-03-0405060708090A0B0C0D0E0F"}, withID(someUUID)},
		"UUID with odd groups":   {v4, m{MessageId: "urn:uuid:0-001-02-03-0405060708090a0b0c0d0e0f"}, withID("\xa1\x2durn:uuid:0-001-02-03-0405060708090a0b0c0d0e0f")},
		"UUID with few digits":   {v4, m{MessageId: "urn:uuid:" + strings.Repeat("00-", 12)}, withID("\xa1\x2durn:uuid:" + strings.Repeat("00-", 12))},
		"reply to a name":        {v3, m{ReplyTo: "a b"}, transient + "\x00\x53\x73\xc0\x0a\x05\x40\x40\x40\x40\xa1\x03a b" + noBody},
		"reply to an address":    {v4, m{ReplyTo: "a b"}, transient + "\x00\x53\x73\xc0\x14\x05\x40\x40\x40\x40\xa1\x0d/queues/a%20b" + noBody},
		"annotation":             {v4, m{Headers: amqp.Table{"x-a": "b"}}, transient + "\x00\x53\x72\xc1\x09\x02\xa3\x03x-a\xa1\x01b" + noProps + noBody},
		"string with NUL":        {v4, m{Headers: amqp.Table{"a": "\x00"}}, transient + noProps + "\x00\x53\x74\xc1\x07\x02\xa1\x01a\xa0\x01\x00" + noBody},
		"encoded body":           {v4, m{Type: encodedType, Body: []byte(inValue + listOf(str("a")) + footer)}, transient + "\x00\x53\x72\xc1\x19\x02\xa3\x0cx-basic-type\xa1\x08amqp-1.0" + noProps + inValue + "\xc0\x04\x01\xa1\x01a" + footer},
	} {
		if got, err := c.rules.Encode(&c.sent, Route{}); err != nil || string(got) != c.want {
			t.Errorf("%s: error %v\n got %q\nwant %q", name, err, got, c.want)
		}
	}
}

func TestEncodeRefuses(t *testing.T) {
	refuses := func(r Rules, m amqp.Publishing, text string) {
		t.Helper()
		if _, err := r.Encode(&m, Route{}); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%.100v %.100q: the error is %v, want %q in it", m.Headers, m.Body, err, text)
		}
	}
	refuses(v4, amqp.Publishing{Expiration: "4294967296"}, "49 days")
	for name, values := range map[string][]any{
		"CC": {[]any{"q"}}, "BCC": {[]any{"q"}}, keyCC: {[]any{}}, "x-amqp-1.0-footer": {"f"}, "x-d": {amqp.Decimal{}, []any{amqp.Table{"d": amqp.Decimal{}}}},
		keyType: {int64(1), strings.Repeat("t", 256)}, keyPriority: {"1", 1.5}, keyExpiration: {int64(1), "soon", "-1", "315360000001", strings.Repeat("0", 256)},
	} {
		for _, v := range values {
			refuses(v4, amqp.Publishing{Headers: amqp.Table{name: v}}, strconv.Quote(name))
		}
	}
	for _, body := range []string{
		"", "text", inValue, inValue + listOf("\xa1\x05a"), inValue + mapOf("\x41"), inValue + "\xc0\x03\x01\x41\x41", inValue + nested(maxBodyDepth+1), inValue + "\x41" + inValue + "\x41",
		"\x00\x53\x75\x41", inSequence + "\x41", noBody + inSequence + "\x45", footer, noBody + footer + footer, props() + noBody,
	} {
		refuses(v4, amqp.Publishing{Type: encodedType, Body: []byte(body)}, "use another Type")
	}
	for _, body := range []string{inValue + "\x45", inValue + mapOf(), inSequence + listOf("\x00\x53\x01\x41")} {
		refuses(v3, amqp.Publishing{Type: encodedType, Body: []byte(body)}, "use another Type")
	}
}

type decodeCase struct {
	rules  Rules
	stored string
	want   amqp.Delivery
}

func decodeCases() map[string]decodeCase {
	type (
		d = amqp.Delivery
		h = amqp.Table
	)
	long := strings.Repeat("n", 256)
	encoded := func(body string) d { return d{Type: encodedType, Body: []byte(body)} }
	death := mapOf(sym("ttl"), "\x52\x07", sym("count"), "\x53\x01", sym("first-time"), "\x83"+four(0)+four(5000), sym("last-time"), "\x83"+four(0)+four(9000))
	return map[string]decodeCase{
		"header":                {v4, header("\x41", "\x50\x09", "\x52\x05") + noBody, d{DeliveryMode: 2, Priority: 9, Expiration: "5"}},
		"numbers as IDs":        {v4, props("\x53\x07", "\x40", "\x40", "\x40", "\x40", "\x44") + noBody, d{MessageId: "7", CorrelationId: "0"}},
		"bytes as an ID":        {v4, props(bin("b")) + noBody, d{Headers: h{"x-message-id": []byte("b")}}},
		"long ID":               {v4, props(str(long), bin("\x00")) + noBody, d{Headers: h{"x-message-id": long}}},
		"address":               {v4, replyTo("/queues/a%2Fb+") + noBody, d{ReplyTo: "a/b+"}},
		"address with a slash":  {v4, replyTo("/queues/a/b") + noBody, d{}},
		"address before 4.2":    {v3, replyTo("/queues/a%2F") + noBody, d{ReplyTo: "/queues/a%2F"}},
		"x-basic-":              {v4, notes(sym("x-basic-delivery-mode"), "\x50\x02", sym(keyPriority), "\x54\x03", sym(keyExpiration), str("5")) + noBody, d{DeliveryMode: 2, Priority: 3, Expiration: "5"}},
		"header over x-basic-":  {v4, header("\x42", "\x50\x00") + notes(sym("x-basic-delivery-mode"), "\x50\x02", sym(keyPriority), "\x54\x03") + noBody, d{DeliveryMode: 1}},
		"x-basic-type twice":    {v4, notes(sym(keyType), str("a"), sym(keyType), str("b")) + noBody, d{Type: "a"}},
		"values of other types": {v4, notes(sym(keyExchange), sym("e"), sym(keyRoutingKey), bin("k"), sym(keyPriority), str("5"), sym("x-opt-deaths"), listOf(death)) + noBody, d{}},
		"no deaths":             {v4, notes(sym("x-opt-deaths"), "\x40") + noBody, d{}},
		"x-cc":                  {v4, notes(sym(keyCC), listOf(str("a"))) + noBody, d{RoutingKey: "a", Headers: h{"CC": []any{"a"}}}},
		"x-cc and a key":        {v4, notes(sym(keyRoutingKey), str("k"), sym(keyCC), listOf(str("a"))) + noBody, d{RoutingKey: "k", Headers: h{"CC": []any{"a"}}}},
		"deaths": {v4, notes(sym("x-opt-deaths"), arrayOf(1, death)) + noBody,
			d{Headers: h{"x-death": []any{h{"original-expiration": "7", "count": int64(1), "time": time.Unix(5, 0)}}}}},
		"dropped names":  {v4, notes(sym("a"), "\x41", str("x-b"), "\x41", sym("x-death"), "\x41") + appProps(sym("c"), "\x41", str(long), "\x41", str(keyOffset), "\x41") + noBody, d{}},
		"dropped values": {v4, appProps(str("NaN"), "\x72\x7f\xc0\x00\x00", str("char"), "\x73abcd") + noBody, d{}},
		"one name twice": {v4, notes(sym("x-a"), "\x41") + appProps(str("x-a"), "\x42") + noBody, d{Headers: h{"x-a": true}}},
		"the marker":     {v4, appProps(str("ackq-unreadable"), str("s")) + noBody, d{Headers: h{"ackq-unreadabl_": "s"}}},
		"short forms": {v4, appProps(str("l"), listOf("\x43", "\x44", "\x45", "\x52\xff", "\x53\xff", "\x54\xff", "\x55\xff", "\x56\x01", someUUID, arrayOf(2, "\x50\x01\x02"))) + noBody,
			d{Headers: h{"l": []any{uint32(0), int64(0), []any{}, uint32(255), int64(255), int32(-1), int64(-1), true, someURN, []any{uint8(1), uint8(2)}}}}},
		"joined data":        {v4, "\x00\x53\x75" + bin("a") + "\x00\xa3\x10amqp:data:binary" + bin("b") + footer, d{Body: []byte("ab")}},
		"data before 4.0":    {v3, "\x00\x53\x75" + bin("a") + noBody, encoded("\x00\x53\x75\xa0\x01a" + noBody)},
		"value":              {v4, inValue + str("a") + footer, encoded(inValue + str("a") + footer)},
		"value before 4.0":   {v3, inValue + str("a") + footer, encoded(inValue + "\xa1\x01a")},
		"255 before 4.0":     {v3, inValue + "\xa1\xff" + long[1:], encoded(inValue + str(long[1:]))},
		"map before 4.0":     {v3, inValue + mapOf(), encoded(inValue + mapOf())},
		"no body before 4.0": {v3, props(), encoded("")},
		"numbers before 4.0": {v3, inSequence + listOf("\x70"+four(0), "\x70"+four(256), "\x80"+four(0)+four(1), "\x71"+four(-128), "\x71"+four(128), "\x81"+four(-1)+four(-1), "\x56\x00", listOf()),
			encoded(inSequence + "\xc0\x14\x08\x43\x70" + four(256) + "\x53\x01\x54\x80\x71" + four(128) + "\x55\xff\x42\x45")},
	}
}

func TestDecode(t *testing.T) {
	for name, c := range decodeCases() {
		if c.want.RoutingKey == "" {
			c.want.RoutingKey = "stream"
		}
		if c.want.Body == nil {
			c.want.Body = []byte{}
		}
		stored := []byte(c.stored)
		got := amqp.Delivery{MessageId: "of the message before"}
		if c.rules.Decode(&got, "stream", stored); !reflect.DeepEqual(got, c.want) || string(stored) != c.stored {
			t.Errorf("%s:\n got %#v\nwant %#v", name, got, c.want)
		}
	}
}

var malformed = []string{
	"", "text", noBody[:4], noBody + "\x00", "\x00\x53\x79\x40" + noBody, "\x00\xa3\x01a\x40" + noBody, "\x00\x53\x75\x41", props(),
	"\x00\x53\x73\x41" + noBody, appProps(str("no value")) + noBody, appProps(str("l"), listOf("\xa1\x05a")) + noBody, "\x00\x53\x75\xb0\xff\xff\xff\xff",
}

func TestMalformedMessageIsKeptAsTheBody(t *testing.T) {
	for _, stored := range malformed {
		if d := decode(v4, stored); field.Unreadable(d.Headers) == nil || string(d.Body) != stored {
			t.Errorf("%q gives %#v", stored, d)
		}
	}
}

func TestUnreadableHeaderLeavesTheOthers(t *testing.T) {
	kept := strings.Repeat("k", 5000)
	for bad, cause := range map[string]string{
		nested(field.MaxDepth + 1):                   `"bad" is nested more than 32 deep (1 of 2 left out)`,
		arrayOf(field.MaxEntries+1, "\x40"):          `"bad" has more than 8192 entries (1 of 2 left out)`,
		str(strings.Repeat("s", 200_000)):            "they take 205023 bytes, and a frame has room for 131055 (1 of 2 left out)",
		mapOf(str(strings.Repeat("n", 256)), "\x40"): `"bad" has a name in it of over 255 bytes (1 of 2 left out)`,
		manyNulls(20): `"bad" does not fit into a frame (1 of 2 left out)`,
	} {
		d := decode(v4, props(str("id"))+appProps(str("bad"), bad, str("kept"), str(kept))+noBody)
		if err := field.Unreadable(d.Headers); err == nil || !strings.HasSuffix(err.Error(), cause) || len(d.Headers) != 2 || d.Headers["kept"] != kept || d.MessageId != "id" {
			t.Errorf("%d headers and the error %v, want %s", len(d.Headers), err, cause)
		}
	}
	d := decode(v4, notes(sym(keyType), str(kept), sym("x-kept"), "\x41")+noBody)
	if field.Unreadable(d.Headers) == nil || d.Type != "" || d.Headers["x-kept"] != true {
		t.Errorf("a long Type gives %.100v", d.Headers)
	}
}

// A message that is a byte too large has a dead letter that the broker never takes.
func TestHeadersFitToTheByte(t *testing.T) {
	const around = 14 + 2 + 4 + 2 + 5 // the start of the frame, mode and priority, the table, the name, the string
	for extra := range 2 {
		s := strings.Repeat("s", v4.FrameMax-around+extra)
		d := decode(v4, header("\x41", "\x50\x01")+appProps(str("s"), str(s), str("x-delivery-count"), "\x43")+noBody)
		if err := field.Unreadable(d.Headers); (err != nil) != (extra > 0) {
			t.Errorf("%d bytes over: %v", extra, err)
		}
		var entries []string
		for i := range field.MaxEntries - 1 + extra { // the broker adds one
			entries = append(entries, str(strconv.Itoa(i)), "\x40")
		}
		if err := field.Unreadable(decode(v4, appProps(entries...)+noBody).Headers); (err != nil) != (extra > 0) {
			t.Errorf("%d headers over: %v", extra, err)
		}
	}
}

// manyNulls returns a list of n arrays, each of which has as many items as it may in a few bytes.
func manyNulls(n int) string {
	return listOf(slices.Repeat([]string{arrayOf(field.MaxEntries, "\x40")}, n)...)
}

func TestPlainMessageAllocatesOnlyItsID(t *testing.T) {
	stored, _ := v4.Encode(&plainMessage, Route{})
	d := new(amqp.Delivery)
	if n := testing.AllocsPerRun(100, func() { v4.Decode(d, "stream", stored) }); n != 1 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range decodeCases() {
		f.Add([]byte(c.stored), c.rules.JoinsData)
	}
	for _, stored := range malformed {
		f.Add([]byte(stored), true)
	}
	for _, v := range []string{nested(40), manyNulls(40), arrayOf(math.MaxInt32, "\x45"), listOf(slices.Repeat([]string{arrayOf(2000, "\x45")}, 100)...)} {
		f.Add([]byte(appProps(str("a"), v, str("b"), v)+inSequence+v), false)
	}
	f.Fuzz(func(t *testing.T, stored []byte, isNew bool) {
		r, original := Rules{JoinsData: isNew, QueueAddress: isNew, FrameMax: 4096}, string(stored)
		var d amqp.Delivery
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r.Decode(&d, "stream", stored)
		runtime.ReadMemStats(&after)
		if used, limit := after.TotalAlloc-before.TotalAlloc, uint64(256*(len(stored)+r.FrameMax)); used > limit {
			t.Errorf("it allocated %d bytes for %d", used, len(stored))
		}
		if string(stored) != original {
			t.Error("it changed its input")
		}
		// A dead letter must be able to carry it.
		if _, err := field.Encode("Headers", d.Headers, math.MaxInt32); err != nil || d.Headers.Validate() != nil {
			t.Errorf("%v, in %#v", err, d.Headers)
		}
		if !field.Fits(&d, r.FrameMax) && field.Unreadable(d.Headers) == nil {
			t.Errorf("the headers take %d bytes", field.Size(d.Headers))
		}
		for _, text := range []string{d.MessageId, d.CorrelationId, d.ContentType, d.ContentEncoding, d.ReplyTo, d.Type, d.AppId, d.UserId, d.Expiration, d.Exchange, d.RoutingKey} {
			if len(text) > field.MaxName {
				t.Errorf("a property has %d bytes", len(text))
			}
		}
	})
}

var (
	plainMessage = amqp.Publishing{MessageId: "0198c0de-0000-7000-8000-000000000000", DeliveryMode: amqp.Persistent, Body: make([]byte, 100)}
	keyedMessage = amqp.Publishing{
		MessageId: plainMessage.MessageId, DeliveryMode: amqp.Persistent, Body: plainMessage.Body, ContentType: "application/json", Type: "order.placed",
		Headers: amqp.Table{"ackq-key": "customer-17", "version": int64(2)},
	}
)

func eachMessage(b *testing.B, f func(b *testing.B, m *amqp.Publishing, route Route)) {
	b.Run("plain", func(b *testing.B) { b.ReportAllocs(); f(b, &plainMessage, Route{}) })
	b.Run("keyed", func(b *testing.B) { b.ReportAllocs(); f(b, &keyedMessage, Route{"orders", "3"}) })
}

func BenchmarkEncode(b *testing.B) {
	eachMessage(b, func(b *testing.B, m *amqp.Publishing, route Route) {
		for b.Loop() {
			_, _ = v4.Encode(m, route)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	eachMessage(b, func(b *testing.B, m *amqp.Publishing, route Route) {
		stored, _ := v4.Encode(m, route)
		for d := new(amqp.Delivery); b.Loop(); {
			v4.Decode(d, "stream", stored)
		}
	})
}
