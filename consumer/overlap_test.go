package consumer

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/ackq/ackq/internal/bubble"
)

func TestOverlappingSubscriptionsKeepTagOrder(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var order tagOrder
		order.changed.L = &order.mu
		var got []uint64
		take := func(tags ...uint64) {
			for _, tag := range tags {
				order.lock(tag)
				got = append(got, tag)
				order.unlock()
			}
		}
		check := func(want ...uint64) {
			t.Helper()
			if synctest.Wait(); !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		order.setOverlapping(true)
		go take(3, 4, 7)
		check()
		take(1, 2, 5)
		check(1, 2, 3, 4, 5)
		order.setOverlapping(false) // 6 will not come
		check(1, 2, 3, 4, 5, 7)
	})
}
