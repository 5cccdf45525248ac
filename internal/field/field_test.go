package field

import (
	"encoding/json"
	"math"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func nested(depth int) any {
	var v any = 1
	for range depth {
		v = []any{v}
	}
	return v
}

func TestEncodeConverts(t *testing.T) {
	type name string
	type flag bool
	now, seven := time.Unix(1700000000, 0), 7
	for _, c := range []struct{ in, want any }{
		{nil, nil},
		{math.MaxInt32, int64(math.MaxInt32)},
		{int16(-3), int16(-3)},
		{uint64(math.MaxInt64), int64(math.MaxInt64)},
		{float32(1.5), float32(1.5)},
		{time.Second, int64(time.Second)},
		{name("n"), "n"},
		{flag(true), true},
		{&seven, int64(7)},
		{(*int)(nil), nil},
		{&now, now},
		{net.IPv4(127, 0, 0, 1), "127.0.0.1"},
		{json.RawMessage("{}"), []byte("{}")},
		{[2]byte{1, 2}, []byte{1, 2}},
		{[]string{"a"}, []any{"a"}},
		{map[name][]int{"k": {1}}, amqp.Table{"k": []any{int64(1)}}},
		{[]any{map[string]any{"k": amqp.Table{"j": 1}}}, []any{amqp.Table{"k": amqp.Table{"j": int64(1)}}}},
	} {
		got, err := Encode("H", map[string]any{"v": c.in}, 1000)
		if err != nil || !reflect.DeepEqual(got["v"], c.want) || got.Validate() != nil {
			t.Errorf("%#v became %#v (%v), want %#v", c.in, got["v"], err, c.want)
			continue
		}
		// What Encode spends is what goes on the wire.
		_, fits := Encode("H", map[string]any{"v": c.in}, Size(got))
		if _, over := Encode("H", map[string]any{"v": c.in}, Size(got)-1); fits != nil || over == nil {
			t.Errorf("%#v at its size: %v; a byte below: %v", c.in, fits, over)
		}
	}
}

func TestEncodeNamesWhatItRefuses(t *testing.T) {
	cycle := map[string]any{}
	cycle["c"] = cycle
	var loop any
	loop = &loop
	for want, v := range map[string]any{
		`H["v"][1] is NaN`:                    []float64{0, math.NaN()},
		`H["v"]["k"] is +Inf`:                 map[string]float32{"k": float32(math.Inf(1))},
		`H["v"] is 9223372036854775808`:       uint64(1 << 63),
		`H["v"] has type struct {}`:           struct{}{},
		`H["v"] has type map[int]int`:         map[int]int{},
		`H["v"] has type *interface {}`:       loop,
		`H["v"] has 8193 entries`:             make([]bool, MaxEntries+1),
		`H["v"] does not fit`:                 strings.Repeat("x", 1<<20),
		`H["v"] has no text form`:             net.IP{1},
		`[0] is nested more than 32 deep`:     nested(MaxDepth + 1),
		`["c"] is nested more than 32 deep`:   cycle,
		`has a name of 256 bytes; AMQP allow`: map[string]int{strings.Repeat("k", 256): 1},
	} {
		if _, err := Encode("H", map[string]any{"v": v}, 1<<17); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := Encode("H", map[string]any{"v": nested(MaxDepth), "w": make([]bool, MaxEntries)}, 1<<17); err != nil {
		t.Errorf("at the limits: %v", err)
	}
}

func TestEncodeAndDecodeCopy(t *testing.T) {
	b := []byte("a")
	encoded, err := Encode("H", map[string]any{"l": []any{b}}, 100)
	if err != nil {
		t.Fatal(err)
	}
	b[0] = 'b'
	decoded := Decode(encoded)
	encoded["l"].([]any)[0].([]byte)[0] = 'c'
	if want := map[string]any{"l": []any{[]byte("a")}}; !reflect.DeepEqual(decoded, want) {
		t.Errorf("got %v, want %v", decoded, want)
	}
}

func TestNames(t *testing.T) {
	longest := strings.Repeat("x", MaxName)
	if CheckName("n", longest) != nil || CheckText("n", longest) != nil || CheckName("n", "\xff") != nil {
		t.Error("a good name was refused")
	}
	if CheckName("n", longest+"x") == nil || CheckText("n", longest+"x") == nil || CheckText("n", "\xff") == nil {
		t.Error("a bad name was accepted")
	}
}

func TestIntAndText(t *testing.T) {
	for _, v := range []any{int8(5), uint8(5), int16(5), uint16(5), int32(5), uint32(5), int64(5)} {
		if n, ok := Int(v); n != 5 || !ok {
			t.Errorf("Int(%T) = %d, %t", v, n, ok)
		}
	}
	for _, v := range []any{nil, "5", 5.0} {
		if _, ok := Int(v); ok {
			t.Errorf("%#v passed for an integer", v)
		}
	}
	if got := Text("a") + Text([]byte("b")) + Text(1) + Text(nil); got != "ab" {
		t.Errorf("got %q", got)
	}
}

func TestFrameSize(t *testing.T) {
	p := amqp.Publishing{MessageId: "id", DeliveryMode: 2, Priority: 1, Timestamp: time.Unix(1, 0), Headers: amqp.Table{"k": "v"}}
	if got, want := FrameSize(&p), 22+3+1+1+8+(4+2+6); got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestEqualGoesByTheWire(t *testing.T) {
	sent := amqp.Table{"t": time.Unix(5, 999), "l": []any{}, "b": []byte(nil)}
	if !Equal(sent, amqp.Table{"t": time.Unix(5, 0).UTC(), "l": []any(nil), "b": []byte{}}) {
		t.Error("a table differs from itself after a round trip")
	}
	for _, pair := range [][2]any{{"a", []byte("a")}, {[]any{"a"}, []any{"b"}}, {sent, amqp.Table{}}, {int32(1), int64(1)}} {
		if Equal(pair[0], pair[1]) || Equal(pair[1], pair[0]) {
			t.Errorf("%#v equals %#v", pair[0], pair[1])
		}
	}
}
