package window_test

import (
	"strings"
	"testing"

	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/prefetch"
)

func TestSize(t *testing.T) {
	for _, tc := range []struct {
		policy        prefetch.Policy
		workers, want int
	}{
		{prefetch.Policy{}, 1, 64},
		{prefetch.Policy{}, 16, 64},
		{prefetch.Policy{}, 17, 68},
		{prefetch.Policy{}, 20_000, 65535},
		{prefetch.Fixed(1), 100, 1},
		{prefetch.Fixed(65535), 1, 65535},
	} {
		if got, err := window.Size(tc.policy, tc.workers); got != tc.want || err != nil {
			t.Errorf("Size(%v, %d) = %d, %v; want %d", tc.policy, tc.workers, got, err, tc.want)
		}
	}
}

// To the broker 0 means no limit, and 65536 would wrap to 0.
func TestSizeRefusesWhatAMQPCannotSay(t *testing.T) {
	for _, n := range []int{-1, 0, 65536} {
		if _, err := window.Size(prefetch.Fixed(n), 1); err == nil || !strings.Contains(err.Error(), "1 to 65535") {
			t.Errorf("Fixed(%d): the error is %v, want one that gives the range", n, err)
		}
	}
}
