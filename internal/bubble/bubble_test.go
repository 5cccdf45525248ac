package bubble

import (
	"runtime"
	"testing"
)

func TestOnlyTheRaceDetectorLimitsABubble(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	want := 3
	if raceDetector {
		want = 1
	}
	Test(t, func(t *testing.T) { wantProcessors(t, want) })
	wantProcessors(t, 3)
}

func TestTheLimitLastsUntilTheLastTestEnds(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	endFirst, endSecond := useOneProcessor(), useOneProcessor()
	endFirst()
	wantProcessors(t, 1)
	endSecond()
	wantProcessors(t, 3)
}

func wantProcessors(t *testing.T, want int) {
	t.Helper()
	if got := runtime.GOMAXPROCS(0); got != want {
		t.Errorf("GOMAXPROCS is %d, want %d", got, want)
	}
}
