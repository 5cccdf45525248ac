package window_test

import (
	"strings"
	"testing"

	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/prefetch"
)

func TestBlindWindow(t *testing.T) {
	for _, tc := range []struct {
		policy        prefetch.Policy
		workers, want int
	}{
		{prefetch.Policy{}, 1, 64},
		{prefetch.Policy{}, 16, 64},
		{prefetch.Policy{}, 17, 68},
		{prefetch.Policy{}, 20_000, 20_000},
		{prefetch.Adaptive(100, 200), 1, 100},
		{prefetch.Fixed(1), 100, 1},
		{prefetch.Fixed(65535), 1, 65535},
	} {
		if l, err := window.LimitsOf(window.Spec(tc.policy), tc.workers, 1); l.Default(tc.workers) != tc.want || err != nil {
			t.Errorf("%v with %d workers gives %d, %v; want %d", tc.policy, tc.workers, l.Default(tc.workers), err, tc.want)
		}
	}
}

// To the broker 0 means no limit, and 65536 would wrap to 0.
func TestLimitsRefuseWhatAMQPCannotSay(t *testing.T) {
	for _, n := range []int{-1, 0, 65536} {
		if _, err := window.LimitsOf(window.Spec(prefetch.Fixed(n)), 1, 1); err == nil || !strings.Contains(err.Error(), "1 to 65535") {
			t.Errorf("Fixed(%d): the error is %v, want one that gives the range", n, err)
		}
	}
	for _, p := range []prefetch.Policy{prefetch.Adaptive(0, 5), prefetch.Adaptive(6, 5), prefetch.Adaptive(1, 65536)} {
		if _, err := window.LimitsOf(window.Spec(p), 1, 1); err == nil || !strings.Contains(err.Error(), "min <= max") {
			t.Errorf("%v: the error is %v", p, err)
		}
	}
}
