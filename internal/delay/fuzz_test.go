package delay

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// FuzzNote checks the count from a note against the times in it.
func FuzzNote(f *testing.F) {
	soon := time.Now().Add(time.Hour).UnixMilli()
	written, _ := json.Marshal(note{
		Retries: map[string][]int64{"q": {1, soon, soon + 5000}, "other": {soon}}, Scheduled: map[string][]int64{"q": {soon}}, Sent: map[string][]int64{"q": {soon - 1}},
	})
	f.Add(written)
	f.Add([]byte(`{"scheduled":{"q":[9223372036854775807,-9223372036854775808]}}`))
	f.Add([]byte(`{"scheduled":{"q":[1,"x"]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var w Waiting
		start := time.Now()
		counts := newTally(map[string]*Waiting{"q": &w})
		counts.add(body)
		counts.finish(time.Hour)
		var n note
		if json.Unmarshal(body, &n) != nil {
			if w != (Waiting{}) {
				t.Errorf("what is no note gives %+v", w)
			}
			return
		}
		between := func(times []int64, from, to time.Time) int {
			return len(slices.DeleteFunc(slices.Clone(times), func(ms int64) bool { return ms <= from.UnixMilli() || ms > to.UnixMilli() }))
		}
		end, latest := time.Now(), start.Add(topology.MaxDelay)
		if w.Scheduled < between(n.Scheduled["q"], end, latest) || w.Scheduled > between(n.Scheduled["q"], start, w.Until) ||
			w.Retries < between(n.Retries["q"], end, latest)-len(n.Sent["q"]) || w.Retries > between(n.Retries["q"], start, w.Until) {
			t.Errorf("%+v gives %+v", n, w)
		}
		if _, err := json.Marshal(w); err != nil || w.Until.After(end.Add(3*topology.MaxDelay)) {
			t.Errorf("it waits until %v: %v", w.Until, err)
		}
	})
}
