package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"testing"
)

// FuzzSplitJSON checks that input is either split into the values that package json finds, or is an error.
func FuzzSplitJSON(f *testing.F) {
	for _, text := range []string{"{\"a\": 1}\n[2, [3],\n\"x\"] []\nnull", "[1,\n{\"a\"\n 1}]", "[1", "[1,]", "1]", "[1}", "[1 2]", `"0123456789012345678901234567890123"`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		const limit = 32
		var got, want []string
		for it := range splitJSON(bytes.NewReader(input), limit) {
			if it.line < 1 || it.line > 1+countLines(input) || len(it.text) > limit {
				t.Fatalf("line %d has %q", it.line, it.text)
			} else if it.err != nil {
				if json.Valid(input) && len(input) <= limit {
					t.Errorf("it is refused: %v", it.err)
				}
				return
			}
			got = append(got, string(it.text))
		}
		for dec := json.NewDecoder(bytes.NewReader(input)); ; {
			var value json.RawMessage
			if err := dec.Decode(&value); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatalf("it is split into %q, but is not JSON: %v", got, err)
			}
			values := []json.RawMessage{value}
			if value[0] == '[' {
				values = nil
				_ = json.Unmarshal(value, &values)
			}
			for _, v := range values {
				var compact bytes.Buffer
				_ = json.Compact(&compact, v)
				want = append(want, compact.String())
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
