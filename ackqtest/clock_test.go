package ackqtest

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/internal/bubble"
)

func TestAClockThatStandsStillIsReportedOnce(t *testing.T) {
	for stall, want := range map[time.Duration]int{0: 0, time.Hour: 1} {
		bubble.Test(t, func(t *testing.T) {
			var out strings.Builder
			var steps atomic.Int64
			stop := watchClock(&out, "TestX", &steps, time.Minute)
			for range 100 {
				time.Sleep(7 * time.Second)
				steps.Add(1)
			}
			time.Sleep(stall)
			synctest.Wait()
			if stop(); strings.Count(out.String(), "in TestX, virtual time has stood still") != want {
				t.Errorf("after a stall of %v it wrote %q", stall, &out)
			}
		})
	}
}
