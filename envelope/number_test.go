package envelope_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
)

const inexact = "9007199254740993"

func TestNumbersInAny(t *testing.T) {
	for number, want := range map[string]any{
		"7": 7.0, "0.1": 0.1, "1e23": 1e23, "9007199254740992": float64(1 << 53), "-9007199254740994": float64(-1<<53 - 2),
		"18446744073709551616": float64(1 << 64), "0.12345678901234567891": 0.12345678901234567891, inexact + ".5": 9007199254740993.5,
		inexact: nil, "-" + inexact: nil, inexact + ".0": nil, "9223372036854775807": nil, "18446744073709551615": nil, strings.Repeat("9", 400): nil,
	} {
		if want == nil {
			want = json.Number(number)
		}
		for indent := range 17 { // at each position, alone and beside an integer that must be kept
			for _, other := range []string{`"\"` + inexact + `"`, inexact} {
				var got []any
				text := strings.Repeat(" ", indent) + "[" + number + "," + other + "]"
				if err := envelope.UnmarshalJSON([]byte(text), &got); err != nil || got[0] != want {
					t.Fatalf("%s gave %#v, %v", text, got, err)
				}
			}
		}
	}
}

type embedded struct{ Promoted any }

// A selfDecoded rounds what it is given.
type selfDecoded struct{ Value any }

func (s *selfDecoded) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &s.Value) }

func TestIntegersAreKeptAtAnyDepth(t *testing.T) {
	type leaf struct{ V any }
	type tree struct {
		embedded
		Map    map[string]leaf
		List   [1][]*leaf
		Int    int64
		Float  float64
		Number json.Number
		Raw    json.RawMessage
	}
	text := strings.ReplaceAll(`{"Promoted":[1,N],"Map":{"a":{"V":2},"b":{"V":{"c":N,"d":3}}},"List":[[{"V":4},null]],
		"Int":N,"Float":9007199254740992,"Number":5,"Raw":N}`, ":N", ":"+inexact)
	n := json.Number(inexact)
	want := tree{
		embedded{[]any{1.0, n}}, map[string]leaf{"a": {2.0}, "b": {map[string]any{"c": n, "d": 3.0}}}, [1][]*leaf{{{4.0}, nil}},
		1<<53 + 1, 1 << 53, "5", json.RawMessage(inexact),
	}
	var got tree
	if err := envelope.UnmarshalJSON([]byte(strings.Replace(text, ",N", ","+inexact, 1)), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestNumbersThatAreRefused(t *testing.T) {
	for _, c := range []struct {
		text  string
		into  any
		cause string
	}{
		{inexact, new(float64), "would round " + inexact},
		{`{"a":[9007199254740992,` + inexact + `]}`, new(map[string][]float64), "would round"},
		{`[` + inexact + `]`, new([]selfDecoded), "would round"},
		{`[1e999,` + inexact + `]`, new(any), "1e999"},
		{inexact + " 1", new(any), "after the top-level value"},
		{inexact, new(string), "cannot unmarshal"},
		{inexact, nil, "nil"},
	} {
		if err := envelope.UnmarshalJSON([]byte(c.text), c.into); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s into %T: %v", c.text, c.into, err)
		}
	}
}

func TestALargeFloatComesBackAsItWasSent(t *testing.T) {
	sent, got := 1.2345678901234567e19, 0.0
	text, _ := json.Marshal(sent) // digits only, and not its exact value
	if err := envelope.UnmarshalJSON(text, &got); err != nil || got != sent {
		t.Errorf("%s gave %v, %v", text, got, err)
	}
}

func BenchmarkUnmarshalJSON(b *testing.B) {
	type order struct {
		ID          int64
		Name, Email string
		Items       []struct{ SKU, Count any }
	}
	for _, id := range []string{"42", inexact} {
		text := []byte(`{"ID":` + id + `,"Name":"Zoë Example","Email":"zoe@example.com","Items":[{"SKU":"A-100","Count":2},{"SKU":"B-200","Count":1}]}`)
		for name, decode := range map[string]func([]byte, any) error{"json": json.Unmarshal, "envelope": envelope.UnmarshalJSON} {
			b.Run(id+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					_ = decode(text, new(order))
				}
			})
		}
	}
}

func ExampleUnmarshalJSON() {
	var order map[string]any
	_ = envelope.UnmarshalJSON([]byte(`{"id": 9007199254740993, "cents": 250}`), &order)
	fmt.Printf("%T %[1]v, %T %[2]v\n", order["id"], order["cents"])
	// Output: json.Number 9007199254740993, float64 250
}
