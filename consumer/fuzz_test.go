package consumer

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// FuzzNotes checks that the notes of a handover are in range, and can be passed on to the next owner.
func FuzzNotes(f *testing.F) {
	written, _ := json.Marshal(map[string]note{"a": newNote(3, time.Minute), "b": newNote(2, 0)})
	f.Add(written)
	for _, fields := range []string{
		`"attempt":9223372036854775807`, `"attempt":-1`, `"attempt":2,"wait_ms":"x"`, `"due":"2024-03-09T14:05:06+24:00"`,
		`"due":"9999-01-01T00:00:00Z","wait_ms":-9223372036855`, `"due":"9999-01-01T00:00:00Z","wait_ms":9223372036854775807`,
	} {
		f.Add([]byte(`{"a":{` + fields + `}}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		all, err := decodeNotes(body)
		if err != nil && len(all) > 0 {
			t.Fatalf("got %v, with: %v", all, err)
		}
		passedOn, err := json.Marshal(all)
		again, againErr := decodeNotes(passedOn)
		if err != nil || againErr != nil || len(again) != len(all) {
			t.Fatalf("%v is passed on as %s: %v, %v", all, passedOn, err, againErr)
		}
		for digest, n := range all {
			if wait := n.wait(); n.Attempt < 0 || n.Attempt > math.MaxInt32 || wait > topology.MaxDelay || wait.Milliseconds() > max(n.WaitMS, 0) {
				t.Errorf("%+v waits for %v", n, wait)
			}
			if got := again[digest]; got.Attempt != n.Attempt || got.WaitMS != n.WaitMS || !got.Due.Equal(n.Due) {
				t.Errorf("%+v came back as %+v", n, got)
			}
		}
	})
}
