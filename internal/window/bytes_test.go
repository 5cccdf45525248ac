package window

import "testing"

func TestTally(t *testing.T) {
	const large = MaxUnackedBytes / 8
	done := uint64(0) // the deliveries up to this have their verdicts
	tally := NewByteCounter(Limits{Min: 1, Max: defaultMax}, func(tag uint64) bool { return tag > done })
	for tag := uint64(1); tag <= 8; tag++ {
		if tally.Full(2) {
			t.Fatalf("full before delivery %d", tag)
		}
		tally.Add(tag, large)
	}
	if !tally.Full(2) || tally.HasRoom(2) || tally.Mean() != large {
		t.Errorf("at the bound: %+v", tally)
	}
	if !tally.HasRoom(9) {
		t.Error("no room, with fewer in hand than the workers need")
	}
	if done = 3; tally.HasRoom(2) {
		t.Error("room with five eighths in hand")
	}
	if done = 4; !tally.HasRoom(2) || tally.Full(2) {
		t.Error("no room with half in hand")
	}
}

func TestTallyDoesNotGrowWithAge(t *testing.T) {
	for _, size := range []int{256, 4 << 10, 1 << 20} {
		tally := NewByteCounter(Limits{Min: 1, Max: defaultMax}, func(uint64) bool { return false })
		for tag := range uint64(100_000) {
			if tally.Full(1) {
				t.Fatalf("full of finished deliveries of %d bytes", size)
			}
			if tally.Add(tag, size); len(tally.deliveries) > min(MaxUnackedBytes/size, MaxUnackedBytes/tally.ignoredSize) {
				t.Fatalf("it remembers %d deliveries of %d bytes", len(tally.deliveries), size)
			}
		}
	}
}

func TestShrinkKeepsTheLimits(t *testing.T) {
	for _, c := range []struct{ min, workers, size, want int }{
		{1, 1, 8 << 20, 4}, {1, 8, 8 << 20, 9}, {50, 1, 8 << 20, 50}, {1, 1, 256, 1000},
	} {
		if got := NewController(Limits{Min: c.min, Max: defaultMax}, c.workers, 1000).Shrink(c.size).Window(); got != c.want {
			t.Errorf("%+v gives %d", c, got)
		}
	}
}
