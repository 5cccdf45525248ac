package stream

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestThePositionIsJustBelowTheLowestUnsettled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		last := rapid.Int64Range(-1, 5).Draw(t, "start")
		tr, open := tracker{last: last}, map[int64]int64{}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				last += rapid.Int64Range(1, 3).Draw(t, "step")
				open[last] = tr.add(last)
			},
			"settle": func(t *rapid.T) {
				if len(open) == 0 {
					t.Skip()
				}
				offset := rapid.SampledFrom(slices.Sorted(maps.Keys(open))).Draw(t, "offset")
				tr.settle(open[offset])
				delete(open, offset)
			},
			"": func(t *rapid.T) {
				want := last
				for offset := range open {
					want = min(want, offset-1)
				}
				if tr.position() != want || tr.unsettled != len(open) {
					t.Fatalf("the position is %d with %d open, want %d with %d", tr.position(), tr.unsettled, want, len(open))
				}
			},
		})
	})
}
