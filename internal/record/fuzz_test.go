package record

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"runtime/metrics"
	"strings"
	"testing"
)

// FuzzRecord checks that a record which reads is written and read again as the same message,
// and that no header is dropped or made up.
func FuzzRecord(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(stored)
	for _, text := range []string{
		`{"ttl_ms":-1}`, `{"ttl_ms":9223372036854775807,"timestamp":-1}`, `{"headers":{"a":1.5,"b":{"float64":1e20}}}`,
		`{"headers":{"a":1,"base64:YQ==":2}}`, `{"headers":{"a":{"int8":null}}}`, `{"headers":{"a":{"time":null}}}`,
		`{"headers":{"a":{"int64":"null"}}}`, `{"headers":{"a":{"bytes":[null]}}}`, `{"headers":{"a":{"table":null}}}`, `{"headers":{"a":{"decimal":{"scale":2}}}}`,
		`{"headers":{"a":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + `}}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var r, again Record
		before := allocated()
		err := json.Unmarshal(text, &r)
		if n := allocated() - before; n > 1<<20+uint64(len(text))*maxDepth*64 { // each level is parsed on its own
			t.Errorf("%d bytes took %d", len(text), n)
		}
		if err != nil {
			return
		}
		m := r.Message()
		written, err := json.Marshal(New(string(r.Exchange), string(r.RoutingKey), &m))
		if err != nil || json.Unmarshal(written, &again) != nil {
			t.Fatalf("it is written as %s: %v", written, err)
		}
		got := again.Message()
		if len(m.Headers) == 0 {
			m.Headers = nil
		}
		if m.Timestamp.IsZero() && got.Timestamp.IsZero() {
			got.Timestamp = m.Timestamp
		}
		if !reflect.DeepEqual(got, m) || again.Exchange != r.Exchange || again.RoutingKey != r.RoutingKey {
			t.Errorf("%#v came back as %#v", m, got)
		}
		if in, out := countValues(text), countValues(written); in != out {
			t.Errorf("the headers have %+v, and are written with %+v: %s", in, out, written)
		}
	})
}

type valueCount struct{ nulls, others int }

// countValues counts the values in the headers of a record that are no object or array.
func countValues(text []byte) (n valueCount) {
	var r struct{ Headers json.RawMessage }
	_ = json.Unmarshal(text, &r)
	dec := json.NewDecoder(bytes.NewReader(r.Headers))
	dec.UseNumber()
	var headers map[string]any
	_ = dec.Decode(&headers)
	n.add(headers)
	return n
}

func (n *valueCount) add(v any) {
	switch x := v.(type) {
	case map[string]any:
		for _, item := range x {
			n.add(item)
		}
	case []any:
		for _, item := range x {
			n.add(item)
		}
	case nil:
		n.nulls++
	default:
		n.others++
	}
}

// allocated returns how many bytes the process has allocated. It lags by the small objects of the moment.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
