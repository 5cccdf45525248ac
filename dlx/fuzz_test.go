package dlx_test

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/dlx"
)

// FuzzExportLine checks that a line which reads is exported and read again as the same letter.
func FuzzExportLine(f *testing.F) {
	fixture, err := os.ReadFile("testdata/export-v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	for line := range bytes.Lines(fixture) {
		f.Add(line)
	}
	f.Add([]byte(`{"version":1,"ttl_ms":-1,"unreadable":true,"stream":"s","offset":7,"failed_at":"9999-12-31T23:59:59.5-01:00"}`))
	f.Add([]byte("{\"version\":1,\"body\":\"\xff\"}"))
	f.Add([]byte(`{"version":2}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		l, again := dlx.Letter{Queue: "untouched"}, dlx.Letter{}
		if l.UnmarshalJSON(line) != nil {
			if !reflect.DeepEqual(l, dlx.Letter{Queue: "untouched"}) {
				t.Errorf("a line that was refused has left %+v", l)
			}
			return
		}
		var head struct{ Version int }
		if err := json.Unmarshal(line, &head); err != nil || head.Version != 1 || !utf8.Valid(line) {
			t.Errorf("it is accepted, with version %d: %v", head.Version, err)
		}
		written, err := json.Marshal(l)
		if err != nil || bytes.ContainsAny(written, "\r\n") || again.UnmarshalJSON(written) != nil {
			t.Fatalf("it is written as %s: %v", written, err)
		}
		if !reflect.DeepEqual(exported(l), exported(again)) {
			t.Errorf("%#v came back as %#v", l, again)
		}
	})
}

// exported returns l without what the format does not keep.
func exported(l dlx.Letter) dlx.Letter {
	l.Timestamp, l.FailedAt = l.Timestamp.UTC(), l.FailedAt.UTC()
	if year := l.FailedAt.Year(); year < 0 || year > 9999 {
		l.FailedAt = l.FailedAt.Truncate(time.Second)
	}
	if len(l.Headers) == 0 {
		l.Headers = nil
	}
	if l.Stream == "" {
		l.Offset = 0
	}
	return l
}
