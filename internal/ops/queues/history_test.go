package queues

import (
	"slices"
	"testing"
	"time"
)

func TestAHistoryIsBoundedAndNeverOverwritten(t *testing.T) {
	t.Parallel()
	var h history
	now := time.Now()
	for i := range 10_000 {
		shown := h[max(len(h)-2, 0):]
		copied := slices.Clone(shown)
		now = now.Add(300 * time.Millisecond)
		if h = h.add(Sample{now, Counts{Ready: &i}}); !slices.Equal(shown, copied) || *h[len(h)-1].Ready != i {
			t.Fatalf("sample %d is lost, or has changed an earlier View", i)
		}
	}
	if span := now.Sub(h[0].At); len(h) > int(historyLength/minSpacing) || span > historyLength || span < historyLength-time.Minute {
		t.Errorf("%d samples over %v", len(h), span)
	}
	for range 100 {
		now = now.Add(watchedInterval)
		h = h.add(Sample{At: now})
	}
	if gap := len(h) - slices.IndexFunc(h, func(s Sample) bool { return s.Ready == nil }); gap != 2 {
		t.Errorf("a gap has %d samples", gap)
	}
}
