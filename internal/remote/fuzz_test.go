package remote

import (
	"encoding/json"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/partition"
)

// FuzzAnswer checks that an answer which is accepted can be shown, added up and written as JSON.
func FuzzAnswer(f *testing.F) {
	stored, err := os.ReadFile("testdata/answer-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(stored)
	for _, fields := range []string{
		`"state":"\u001b[2J"`, `"started":"2026-01-02T03:04:05+24:00"`, `"active":-1`, `"acked":-1`, `"partitions":[-1]`,
	} {
		f.Add([]byte(`{"v":1,"report":{"id":"a",` + fields + `}}`))
	}
	f.Add([]byte(`{"v":1,"woken":9223372036854775807,"report":{"id":"a"}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		a, ok := decodeAnswer(body)
		if !ok {
			return
		}
		r := a.Report
		for _, text := range []string{r.Process, r.ID, r.State, r.Reason, r.WaitingFor, r.Error} {
			if utf8.RuneCountInString(text) > maxText || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("it has the text %q", text)
			}
		}
		if r.ID == "" || len(r.Partitions) > partition.Max || a.Woken > math.MaxInt32 || min(r.Acked, r.Retried, r.DeadLettered) < 0 ||
			slices.Min(slices.Concat(r.Partitions, []int{a.Woken, r.Window, r.Active, r.Waiting})) < 0 {
			t.Errorf("it is read as %+v", a)
		}
		written, err := json.Marshal(a)
		again, _ := decodeAnswer(written)
		a.Report.Started, again.Report.Started = a.Report.Started.UTC(), again.Report.Started.UTC()
		if err != nil || !reflect.DeepEqual(a, again) {
			t.Errorf("%+v came back as %+v: %v", a, again, err)
		}
	})
}
