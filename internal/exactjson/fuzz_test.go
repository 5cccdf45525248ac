package exactjson

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

// FuzzUnmarshal compares Unmarshal with package json: they differ only in integers that a float64 would round.
func FuzzUnmarshal(f *testing.F) {
	for _, text := range []string{
		`{"a":[9007199254740993,9007199254740992,-9007199254740993.00,1.5,"9007199254740993\\",null]}`,
		`[9007199254740993,9007199254740992]`, `[100000000000000000000000,12345678901234567e2]`, `[9007199254740993,1e999]`, `9007199254740993 x`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, numbers any
		err, plainErr := Unmarshal(data, &got), json.Unmarshal(data, new(any))
		if err != nil && plainErr == nil || err == nil && !json.Valid(data) {
			t.Fatalf("got %v, and from package json %v", err, plainErr)
		} else if err != nil {
			return
		}
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.UseNumber()
		if err := dec.Decode(&numbers); err != nil {
			t.Fatal(err)
		}
		var floats []float64
		if list, ok := numbers.([]any); ok && Unmarshal(data, &floats) == nil {
			for i, item := range list {
				n, _ := item.(json.Number)
				if shortest := big.NewFloat(floats[i]).Text('f', -1); wouldRound(n) && shortest != string(n) {
					t.Errorf("%s became the float %s", n, shortest)
				}
			}
		}
		if want := withFloats(numbers); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
	})
}

var integer = regexp.MustCompile(`^(-?\d+)(\.0+)?$`)

func wouldRound(n json.Number) bool {
	match := integer.FindStringSubmatch(string(n))
	if match == nil {
		return false
	}
	whole, _ := new(big.Int).SetString(match[1], 10)
	_, accuracy := whole.Float64()
	return accuracy != big.Exact
}

// withFloats replaces the Numbers in v that would not be rounded.
func withFloats(v any) any {
	switch x := v.(type) {
	case map[string]any:
		for name, item := range x {
			x[name] = withFloats(item)
		}
	case []any:
		for i, item := range x {
			x[i] = withFloats(item)
		}
	case json.Number:
		if f, _ := x.Float64(); !wouldRound(x) {
			return f
		}
	}
	return v
}

// FuzzCheckText checks that CheckText refuses a string exactly if package json would change it.
func FuzzCheckText(f *testing.F) {
	for _, text := range []string{`é\n`, `\ud83d\ude00`, `\ud83d`, `\ude00\ud83d`, `\\ud83d`, `\uD83Dx\uDE00`, "\xff", `\`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, content string) {
		data := []byte(`"` + content + `"`)
		err := CheckText(data)
		var text string
		if json.Unmarshal(data, &text) != nil || strings.Contains(content, "\uFFFD") || strings.Contains(strings.ToLower(content), "fffd") {
			return
		}
		if changed := strings.Contains(text, "\uFFFD"); changed != (err != nil) {
			t.Errorf("%s is read as %q: %v", data, text, err)
		}
	})
}
