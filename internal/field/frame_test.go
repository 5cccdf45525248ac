package field

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/wire"
)

const testFrame = 131072

func payloadOf(headers ...wire.Field) []byte {
	p := wire.Properties{ContentType: "a/b", ContentEncoding: "gzip", Headers: headers, DeliveryMode: 2, MessageID: "id", AppID: "app"}
	return p.Header(7)
}

func wireField(name string, v wire.Value) wire.Field { return wire.Field{Name: name, Value: v} }

func wireText(name string, size int) wire.Field {
	return wireField(name, wire.String(strings.Repeat("x", size)))
}

func wireNested(depth int) wire.Value {
	v := wire.Bool(true)
	for i := range depth {
		if i%2 == 0 {
			v = wire.Array(v)
		} else {
			v = wire.Table{wireField("in", v)}.Value()
		}
	}
	return v
}

func wireFields(n int) wire.Table {
	fields := make(wire.Table, n)
	for i := range fields {
		fields[i] = wireField(strconv.Itoa(i), wire.Value{Type: 'V'})
	}
	return fields
}

func wireList(n int) wire.Value {
	return wire.Array(slices.Repeat([]wire.Value{wire.Bool(true)}, n)...)
}

func everyType() (fields wire.Table) {
	for width, types := range map[int]string{0: "VSxAF", 1: "tbB", 2: "su", 4: "Iif", 5: "D", 8: "ldT"} {
		for _, kind := range []byte(types) {
			fields = append(fields, wireField(string(kind), wire.Value{Type: kind, Data: make([]byte, width)}))
		}
	}
	return fields
}

func TestReadableLeavesWhatCanBeRead(t *testing.T) {
	room := testFrame - len(payloadOf(wireText("big", 0)))
	for name, headers := range map[string]wire.Table{
		"no headers":   nil,
		"every type":   everyType(),
		"deepest":      {wireField("v", wireNested(MaxDepth))},
		"longest":      {wireField("v", wireList(MaxEntries)), wireField("w", wireFields(MaxEntries).Value())},
		"most":         wireFields(MaxEntries),
		"a full frame": {wireText("big", room), wireText("x-death", 500), wireText("x-first-death-queue", 9), wireField("x-delivery-count", wire.Int(1))},
	} {
		payload := payloadOf(headers...)
		if allocs := testing.AllocsPerRun(1, func() {
			if Readable(payload, testFrame) != nil {
				t.Errorf("%s: it was replaced", name)
			}
		}); allocs > 0 || !bytes.Equal(payload, payloadOf(headers...)) {
			t.Errorf("%s: it was changed, or took %v allocations", name, allocs)
		}
	}
}

func TestReadableReplacesTheRest(t *testing.T) {
	offset := wireField("x-stream-offset", wire.Int(3))
	for cause, headers := range map[string]wire.Table{
		`"v" is nested more than 32 deep (1 of 2 left out)`:  {wireField("v", wireNested(MaxDepth+1))},
		`"v" has more than 8192 entries (1 of 2 left out)`:   {wireField("v", wireList(MaxEntries+1))},
		`"w" has more than 8192 entries (1 of 2 left out)`:   {wireField("w", wireFields(MaxEntries+1).Value())},
		`"v" is cut short or has an unknown type`:            {wireField("v", wire.Array(wire.Value{Type: '?'}))},
		`"\x1b[0m" is nested`:                                {wireField("\x1b[0m", wireNested(40)), wireText(keyUnreadable, 1)},
		"there are more than 8192 headers (64 of 8192 left":  wireFields(MaxEntries - 1),
		"they take 131093 bytes, and a frame has room for 1": {wireText("big", testFrame)},
		"the broker's own are too large":                     {wireText("x-death", MaxReadFrame)},
	} {
		replacement := Readable(payloadOf(slices.Concat(wire.Table{wireText("a", 1)}, headers, wire.Table{offset})...), testFrame)
		p, size, err := wire.ReadHeader(replacement)
		if err != nil || size != 7 || p.ContentType != "a/b" || p.ContentEncoding != "gzip" || p.MessageID != "id" || p.AppID != "app" {
			t.Fatalf("%s: the replacement has a body of %d, ID %q and error %v", cause, size, p.MessageID, err)
		}
		mark, _ := p.Headers.Get(keyUnreadable).Text()
		if err := Unreadable(amqp.Table{keyUnreadable: mark}); !strings.Contains(err.Error(), cause) {
			t.Errorf("got %q, want %q", err, cause)
		}
		if !p.Headers.Get(offset.Name).Equal(offset.Value) || len(headers) < 3 && !p.Headers.Get("a").Present() {
			t.Errorf("%s: a readable header was left out", cause)
		}
	}
}

func TestReadableMendsInPlace(t *testing.T) {
	payload := payloadOf(wireText(keyUnreadable, 1), wireField("n", wire.Array(wire.Value{Type: 'L', Data: wire.Int(-5).Data})))
	want := payloadOf(wireText("ackq-unreadabl_", 1), wireField("n", wire.Array(wire.Int(-5))))
	if Readable(payload, testFrame) != nil || !bytes.Equal(payload, want) {
		t.Errorf("got %q, want %q", payload, want)
	}
}

func FuzzReadable(f *testing.F) {
	f.Add(payloadOf(everyType()...))
	f.Add(payloadOf(wireField("v", wireNested(40)), wireText(keyUnreadable, 1)))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if replacement := Readable(payload, 4096); replacement != nil && len(payload) < 3000 && Readable(replacement, 4096) != nil {
			t.Errorf("the replacement cannot be read: %q", replacement)
		}
	})
}
